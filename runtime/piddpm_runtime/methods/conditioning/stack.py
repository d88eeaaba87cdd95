"""What the network is shown of each slice of a stack: the solver's estimates of that slice and those around it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from piddpm_runtime.arrays import TINY, Array, Region, namespace
from piddpm_runtime.methods.base import Layers
from piddpm_runtime.methods.conditioning.base import SCALE_REACH, Conditioning, Observation
from piddpm_runtime.methods.stack_solver import Solution, solve
from piddpm_runtime.optics.kernels import BEYOND
from piddpm_runtime.parallel import in_order
from piddpm_runtime.physics.base import Operator
from piddpm_runtime.physics.bases import CosineBasis, smoothing
from piddpm_runtime.physics.noise import Noise
from piddpm_runtime.physics.stack import StackPhysics
from piddpm_runtime.physics.stack_blur import pooled
from piddpm_runtime.physics.stack_inverse import StackInverse
from piddpm_runtime.run import Run

# Each plane of a solution that a slice is shown: which estimate it is from, and how many slices away.
ESTIMATES = {
    "proposal": ("proposal", 0),
    **{f"linear{step:+}" if step else "linear": ("linear", step) for step in (-1, 0, 1)},
    **{f"sparse{step:+}" if step else "sparse": ("sparse", step) for step in range(-BEYOND, BEYOND + 1)},
}


@dataclass(frozen=True)
class StackConditioning(Conditioning):
    """The network refines the objects alone. The background and the haze from outside are added back afterwards.

    Attributes:
        solver_iterations: Of the solver, before the network sees the stack.
        background_error: The standard deviation of that background, as a share of the objects' light.
    """

    name: ClassVar[str] = "stack"
    axes: ClassVar[str] = "ZYX"
    optics: ClassVar[tuple[str, ...]] = ("width", "depth", "hazy", "snr", "slices", "near_first", "near_last")
    solver_iterations: int = 9
    background_error: float = 0.08

    @property
    def channels(self) -> tuple[str, ...]:
        return "detail", "noise", *ESTIMATES

    @property
    def first_guess(self) -> tuple[str, ...]:
        return ("sparse",)

    def observe(
        self, counts: np.ndarray, physics: StackPhysics, window: Region, run: Run, guided: bool
    ) -> Sequence[Callable[[], Observation]]:
        inverse, basis = physics.inverse, CosineBasis(counts.shape[1:], counts)
        solution = solve(inverse, counts, self.solver_iterations, run)

        def observe(z: int) -> Observation:
            planes = {name: plane[None, None] for name, plane in neighbourhood(counts, solution, z).items()}
            place, optics = (slice(z, z + 1), *window[1:]), optics_at(inverse, z)[None]
            return self.observe_slices(planes, physics.noise, place, inverse.noise_gain, optics, basis)

        slices = [partial(observe, z) for z in range(len(counts))]
        if not guided:
            return slices
        # What the slices beyond explain is taken out of the image, and the smooth background out of both sides.
        operator, beyond = _AboveBackground(physics.operator(window, run.threads)), solution.sparse.copy()
        beyond[physics.blur.inside] = 0
        whole = replace(
            _joined(slices, run),
            image=(counts - pooled(counts) - operator(beyond))[:, None],
            operator=_SlicesAsBatch(operator, basis),
            convolution=_SlicesAsBatch(physics.blur.on_threads(run.threads), basis),
        )
        return [lambda: whole]

    def observe_slices(
        self,
        planes: Mapping[str, Array],
        noise: Noise,
        window: Region,
        noise_gain: Array,
        optics: Array,
        basis: CosineBasis,
    ) -> Observation:
        """Prepare a batch of `neighbourhood`s, each plane (N, 1, Y, X), in numpy or in torch.

        The local unit is the light that the estimates put near each pixel.
        """
        image, smooth = planes["image"] - noise.floor, smoothing(basis.frequency_squared, SCALE_REACH)
        xp, level = namespace(image), basis.filter(image, smooth)
        sigma = noise.sigma(level, window)
        nearby = planes["sparse"] + 0.3 * (planes["sparse-1"] + planes["sparse+1"]) + 0.3 * xp.abs(planes["linear"])
        scale = xp.abs(basis.filter(nearby, smooth)) + 0.5 * noise_gain * sigma + TINY
        shown = {
            "detail": xp.tanh(noise_gain * (image - level) / (8 * scale)) * 2,
            "noise": xp.log(noise_gain * sigma / scale + 0.01) + 1,
            **{name: planes[name] / scale for name in ESTIMATES},
        }
        features = xp.concat([shown[name] for name in self.channels], axis=1)
        return Observation(image, 0.0, 0.0, 0.0, scale, sigma, features, optics)

    def finish(
        self, layers: Layers, objects: Sequence[str], counts: np.ndarray, physics: StackPhysics, run: Run
    ) -> None:
        if "std" in layers:
            np.hypot(layers["std"], self.background_error * pooled(layers["image"]), out=layers["std"])
        for name in objects:
            physics.blur.with_all_light(layers[name], counts, physics.light.no_light, run.threads)

    def settings(self, physics: StackPhysics) -> dict[str, Any]:
        return {"solver_iterations": self.solver_iterations, **physics.wiener_settings}


def neighbourhood(stack: Array, solution: Solution, z: int) -> dict[str, Array]:
    """Views of slice `z` as "image", and of each of `ESTIMATES` for it."""
    estimates = {name: getattr(solution, kind)[z + BEYOND + step] for name, (kind, step) in ESTIMATES.items()}
    return {"image": stack[z], **estimates}


def optics_at(inverse: StackInverse, z: int) -> np.ndarray:
    """What the network is told with slice `z`: the optics, the light, and how near the slice is to each end."""
    slices = inverse.blur.slices
    values = {
        "width": np.log(inverse.width) + 1.5,
        "depth": np.log(inverse.depth) - 1,
        "hazy": inverse.blur.hazy,
        "snr": np.log(inverse.snr) / 4,
        "slices": np.log(slices / 16) / 2,
        "near_first": 2 * np.exp(-z / 1.5),
        "near_last": 2 * np.exp((z + 1 - slices) / 1.5),
    }
    return np.array([values[name] for name in StackConditioning.optics], np.float32)


def _joined(slices: Sequence[Callable[[], Observation]], run: Run) -> Observation:
    """All slices as one batch. It is filled slice by slice, so that memory holds the features only once."""
    batch: dict[str, Any] = {}
    for z, part in enumerate(in_order(slices, run.threads)):
        for name in ("scale", "sigma", "features", "optics"):
            if not z:
                batch[name] = np.empty((len(slices), *getattr(part, name).shape[1:]), np.float32)
            batch[name][z] = getattr(part, name)[0]
    return replace(part, **batch)


class _AboveBackground(NamedTuple):
    """A stack's operator, less the part of its image that an unknown, smooth background could also give."""

    operator: Operator

    def __call__(self, estimate: np.ndarray, /) -> np.ndarray:
        return (image := self.operator(estimate)) - pooled(image)

    def adjoint(self, image: np.ndarray, /) -> np.ndarray:
        return self.operator.adjoint(image - pooled(image))


@dataclass(frozen=True)
class _SlicesAsBatch:
    """A stack's operator for the loop's arrays, (Z, 1, Y, X), which hold no slices beyond the stack."""

    blur: Any
    basis: CosineBasis

    def __call__(self, estimate: np.ndarray, /) -> np.ndarray:
        return self.blur(np.pad(estimate[:, 0], [(BEYOND, BEYOND), (0, 0), (0, 0)]))[:, None]

    def adjoint(self, image: np.ndarray, /) -> np.ndarray:
        return self.blur.adjoint(image[:, 0])[BEYOND:-BEYOND, None]

    def smoothed(self, reach: float) -> Operator:
        return replace(self, blur=self.blur.smoothed(reach))

    def deconvolved(self, image: np.ndarray, noise_to_signal: float) -> np.ndarray:
        return self.blur.deconvolved(image[:, 0], noise_to_signal)[BEYOND:-BEYOND, None]

    def on_image_grid(self, values: np.ndarray) -> np.ndarray:
        return values
