"""The LightningDataModule."""

import signal
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from piddpm.data.example import AnyExample
from piddpm.data.folders import Folder, check_size, read_planes
from piddpm.data.microscopes import Conditions
from piddpm.data.objects import Objects
from piddpm.data.pairs import PairedExamples, Pairs
from piddpm.data.simulation import Simulation
from piddpm.data.stacks import StackSimulation
from piddpm_runtime.errors import InputError
from piddpm_runtime.models.spec import ModelSpec
from piddpm_runtime.optics.measured import kernel_from
from piddpm_runtime.optics.microscope import Microscope

TRAIN, VALIDATION, TEST = 1, 2, 3
HOLD_OUT = 8  # One file in this many is kept from training.
VALIDATION_SIZE = 192  # Five-scale MS-SSIM needs 176 pixels.
VALIDATION_BATCH = 4

File = TypeVar("File")
Examples = Simulation | StackSimulation | PairedExamples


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
        psf: Train for the measured PSF in this TIFF file alone. Its pixels must be the images' size.
        conditions: The ranges of random optics and light.
        augment: Also rescale and mix the images, change their contrast, and add very bright points.
        patch: The side of a training image, in pixels.
        batch_size: Patches a step, in each process.
        validation_images: How many images validation and test each restore.
        workers: Processes that make batches. With 0, the training process does.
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
        self.optics = kernel_from(read_planes(Path(psf))) if psf else microscope
        if pairs and self.optics is None:
            raise InputError("Pairs need their optics. Give --data.microscope or --data.psf.")
        if pairs and self.folders:
            raise InputError("Give either pairs or folders of sharp images, not both.")
        if not (pairs or self.folders or generated):
            raise InputError("There is nothing to train on. Give a folder of sharp images with --data.images.")
        self._files = [folder.files() for folder in self.folders]

    def check(self) -> None:
        """Read every micrograph once, so that a bad one stops the run before it starts."""
        if self.pairs:
            self.examples(TRAIN), self.examples(VALIDATION)
        for folder, files in zip(self.folders, self._files, strict=True):
            for file in files if folder.layout != "imagenet" else ():
                check_size(file, folder.read(file).shape, self.patch)

    def trained_for(self) -> dict[str, Any]:
        """The optics and light that the training stream covers."""
        if self.optics is None:
            return asdict(self.conditions)
        optics = {"microscope": asdict(self.optics)} if isinstance(self.optics, Microscope) else {"psf": "measured"}
        return optics | ({} if self.pairs else {"photons": self.conditions.photons})

    def examples(self, split: int, rank: int = 0) -> Examples:
        """Planes, slices of stacks or 2x pairs, as the trainer's model needs."""
        spec: Any = self.trainer.lightning_module.spec if self.trainer else ModelSpec
        iterations = getattr(spec, "conditioning", {}).get("solver_iterations")
        training = split == TRAIN
        size, seed = (self.patch, (split, self.seed, rank)) if training else (VALIDATION_SIZE, (split, 0, 0))
        if (iterations is not None and self.optics is not None) or (spec.upscale > 1 and (self.pairs or size % 2)):
            raise InputError("A 3D model trains on --data.conditions alone, and a 2x model on even, simulated patches.")
        if self.pairs and self.optics is not None:
            return PairedExamples(_part(self.pairs.files(), training), self.optics, size, self.patch, seed)
        folders = [(folder, _part(files, training)) for folder, files in zip(self.folders, self._files, strict=True)]
        objects = Objects(folders, self.generated, self.augment and training)
        if iterations is not None:
            return StackSimulation(objects, self.conditions, size, seed, not training, iterations)
        return Simulation(objects, self.conditions, self.optics, size, seed, not training, spec.upscale)

    def train_dataloader(self) -> DataLoader:
        batches = Batches(self.examples(TRAIN, self.trainer.global_rank if self.trainer else 0), self.batch_size)
        sampler = _FromCurrentStep(self)
        return DataLoader(batches, None, sampler=sampler, num_workers=self.workers, worker_init_fn=_outlast_sigterm)

    def val_dataloader(self) -> DataLoader:
        return self._fixed(VALIDATION)

    def test_dataloader(self) -> DataLoader:
        return self._fixed(TEST)

    def _fixed(self, split: int) -> DataLoader:
        examples = self.examples(split)
        return DataLoader([examples[i] for i in range(self.validation_images)], VALIDATION_BATCH)  # type: ignore[arg-type]


class Batches(Dataset):
    def __init__(self, examples: Examples, size: int) -> None:
        self.examples, self.size = examples, size

    def __getitem__(self, number: int) -> AnyExample:
        examples = [self.examples[number * self.size + i] for i in range(self.size)]
        return type(examples[0])(*(torch.from_numpy(np.stack(field)) for field in zip(*examples, strict=True)))


class _FromCurrentStep:
    """Batch numbers, starting where the trainer stands when the first one is asked for."""

    def __init__(self, data: LightningDataModule) -> None:
        self.data = data

    def __iter__(self) -> Iterator[int]:
        trainer = self.data.trainer
        return count(trainer.global_step * trainer.accumulate_grad_batches if trainer else 0)


def _outlast_sigterm(worker: int) -> None:
    """A scheduler signals every process of a job, and a worker's death would end the run before it has saved."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _part(files: list[File], training: bool) -> list[File]:
    """The files for training, or those kept from it. A single file has to serve both."""
    if len(files) == 1:
        return files
    return [file for i, file in enumerate(files) if (i % HOLD_OUT != 1) == training]
