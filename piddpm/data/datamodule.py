"""The LightningDataModule."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from piddpm.data.example import Example, ObservesPlanes, ObservesSlices
from piddpm.data.folders import Folder
from piddpm.data.microscopes import Conditions, kernel
from piddpm.data.objects import Objects
from piddpm.data.pairs import MatchedPlanes, PairAssembler, Pairs, PairSupplier, matched_planes
from piddpm.data.planes import PlaneAssembler, PlaneSupplier
from piddpm.data.stacks import StackAssembler, StackSupplier
from piddpm.data.stream import Delivery, Stream, unchanged
from piddpm.data.tensors import CPU
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.psf_files import PsfFile
from piddpm_runtime.methods.conditioning import conditioning_from
from piddpm_runtime.models.spec import ModelSpec
from piddpm_runtime.optics.microscope import Microscope

TRAIN, VALIDATION, TEST = 1, 2, 3
HOLD_OUT = 8  # One file in this many is kept from training.
VALIDATION_SIZE = 192  # Five-scale MS-SSIM needs 176 pixels.
VALIDATION_BATCH = 4

File = TypeVar("File")


class Micrographs(LightningDataModule):
    """An endless stream of degraded images with their truths.

    A batch depends only on the seed, the step and the process's rank, so neither the number of workers nor
    a resume changes the data. Validation and test images are fixed, and come from files kept from training.

    Args:
        images: A folder of sharp micrographs. Short for one entry of `folders`.
        folders: Folders of sharp images, each with its layout and weight.
        generated: The weight of generated objects. With no folder, they are all there is.
        pairs: Real inputs with their references, used in place of simulation. Needs `microscope` or `psf`.
        microscope: Train for these optics alone.
        psf: Train for the measured PSF in this file alone. Its pixels must be the images' size.
        conditions: The ranges of random optics and light.
        augment: Also rescale and mix the images, change their contrast, and add very bright points.
        patch: The side of a training image, in pixels.
        batch_size: Patches a step, in each process.
        validation_images: How many images validation and test each restore.
        workers: Processes that make the objects and the PSFs. With 0, the training process does. Either way, the
            blur, the noise and the conditioning run on the training device.
        seed: Chooses the training stream.
    """

    def __init__(
        self,
        images: str | None = None,
        folders: Sequence[Folder] = (),
        generated: float = 1.0,
        pairs: Pairs | None = None,
        microscope: Microscope | None = None,
        psf: str | None = None,
        conditions: Conditions = Conditions(),  # noqa: B008
        augment: bool = True,
        patch: int = 64,
        batch_size: int = 16,
        validation_images: int = 64,
        workers: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.folders = [*folders, *([Folder(images)] if images else [])]
        self.generated, self.pairs, self.conditions, self.augment = generated, pairs, conditions, augment
        self.patch, self.batch_size, self.validation_images = patch, batch_size, validation_images
        self.workers, self.seed = workers, seed
        if microscope and psf:
            raise InputError("Give either --data.microscope or --data.psf, not both.")
        self.optics = PsfFile(Path(psf)).kernel() if psf else microscope
        if pairs and self.optics is None:
            raise InputError("Pairs need their optics. Give --data.microscope or --data.psf.")
        if pairs and self.folders:
            raise InputError("Give either pairs or folders of sharp images, not both.")
        if not (pairs or self.folders or generated):
            raise InputError("There is nothing to train on. Give a folder of sharp images with --data.images.")
        self._files = [folder.files() for folder in self.folders]
        self._matched: dict[bool, list[MatchedPlanes]] = {}  # The pairs for training, and those kept from it.

    def check(self) -> None:
        """Read some of every micrograph, so that a bad one stops the run before it starts."""
        if self.pairs:
            self._matched_planes(self.pairs, training=True)
            self._matched_planes(self.pairs, training=False)
        for folder, files in zip(self.folders, self._files, strict=True):
            for file in files:
                folder.check(file, self.patch)

    def trained_for(self) -> dict[str, Any]:
        """The optics and light that the training stream covers."""
        if self.optics is None:
            return asdict(self.conditions)
        optics = {"microscope": asdict(self.optics)} if isinstance(self.optics, Microscope) else {"psf": "measured"}
        return optics | ({} if self.pairs else {"photons": self.conditions.photons})

    def examples(
        self, spec: ModelSpec, split: int = TRAIN, first: int = 0, device: torch.device = CPU
    ) -> Iterator[Example]:
        """The batches of a split for a model's spec, without a trainer. Those of `TRAIN` start at number `first`."""
        stream, workers = self.stream(spec, split, device), self.workers if split == TRAIN else 0
        return map(stream.receive, stream.loader(lambda: self._batches(split, first), workers))

    def stream(self, spec: ModelSpec, split: int = TRAIN, device: torch.device = CPU, rank: int = 0) -> Stream:
        """Planes, slices of stacks or real pairs, as the model's conditioning needs."""
        training, conditioning, upscale = split == TRAIN, conditioning_from(spec.conditioning), spec.upscale
        size, seed = (self.patch, (split, self.seed, rank)) if training else (VALIDATION_SIZE, (split, 0, 0))
        batch_size = self.batch_size if training else VALIDATION_BATCH
        folders = [(folder, _part(files, training)) for folder, files in zip(self.folders, self._files, strict=True)]
        objects = Objects(folders, self.generated, self.augment and training, self.patch)
        if conditioning.axes == "ZYX" and isinstance(conditioning, ObservesSlices):
            if self.optics is not None:
                raise InputError("A 3D model trains on --data.conditions alone. Leave out the microscope or the PSF.")
            stacks = StackSupplier(objects, self.conditions, size, seed, whole_images=not training)
            return Stream(stacks, StackAssembler(stacks, conditioning, batch_size, device))
        if not (conditioning.axes == "YX" and isinstance(conditioning, ObservesPlanes)):
            raise InputError(
                f"The conditioning {conditioning.name!r} cannot be trained. It needs the axes YX and `observe_planes`, "
                "or ZYX and `observe_slices`."
            )
        if upscale > 1 and (self.pairs or size % 2):
            raise InputError("A 2x model trains on simulated images alone, with an even --data.patch.")
        if self.pairs and self.optics is not None:
            pairs = PairSupplier(self._matched_planes(self.pairs, training), size, seed)
            return Stream(pairs, PairAssembler(kernel(self.optics), conditioning, device))
        planes = PlaneSupplier(objects, self.conditions, self.optics, size, upscale, seed, whole_images=not training)
        return Stream(planes, PlaneAssembler(planes, conditioning, batch_size, device))

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        assert trainer
        self._training = self.stream(_spec_of(trainer), TRAIN, trainer.strategy.root_device, trainer.global_rank)
        # The step is looked up when a pass begins, which is after a checkpoint has been restored.
        return self._training.loader(
            lambda: self._batches(TRAIN, trainer.global_step * trainer.accumulate_grad_batches), self.workers
        )

    def val_dataloader(self) -> DataLoader:
        return self._fixed(VALIDATION)

    def test_dataloader(self) -> DataLoader:
        return self._fixed(TEST)

    def transfer_batch_to_device(self, batch: Delivery | Example, device: torch.device, dataloader_idx: int) -> Example:
        """A worker's delivery becomes an example on the device. A fixed example is there already."""
        return batch if isinstance(batch, Example) else self._training.receive(batch)

    def _batches(self, split: int, first: int) -> Iterator[range]:
        if split == TRAIN:
            return (range(start, start + self.batch_size) for start in count(first * self.batch_size, self.batch_size))
        images = range(self.validation_images)
        return (images[start : start + VALIDATION_BATCH] for start in images[::VALIDATION_BATCH])

    def _fixed(self, split: int) -> DataLoader:
        assert self.trainer
        examples = list(self.examples(_spec_of(self.trainer), split, device=self.trainer.strategy.root_device))
        return DataLoader(examples, batch_size=None, collate_fn=unchanged)  # type: ignore[arg-type]

    def _matched_planes(self, pairs: Pairs, training: bool) -> list[MatchedPlanes]:
        assert self.optics is not None
        if training not in self._matched:
            self._matched[training] = matched_planes(_part(pairs.files(), training), kernel(self.optics), self.patch)
        return self._matched[training]


def _spec_of(trainer: Trainer) -> ModelSpec:
    return cast(ModelSpec, trainer.lightning_module.spec)


def _part(files: list[File], training: bool) -> list[File]:
    """The files for training, or those kept from it. A single file has to serve both."""
    if len(files) == 1:
        return files
    return [file for i, file in enumerate(files) if (i % HOLD_OUT != 1) == training]
