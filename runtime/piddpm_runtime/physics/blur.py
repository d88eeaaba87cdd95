"""Convolution with a PSF, as a linear operator with an exact adjoint."""

from collections.abc import Callable
from typing import Any, NamedTuple

from piddpm_runtime.arrays import Array, Symbolic, namespace
from piddpm_runtime.physics.bases import CosineBasis, MirroredFourierBasis, smoothing
from piddpm_runtime.physics.binning import binned, coarse_psf, repeated
from piddpm_runtime.physics.matrix_bases import CosineMatrices, MirroredMatrices


class Blur:
    """Blurs images of one shape, in 2D or 3D, as if the specimen continued as its mirror image at each edge.

    A flat field stays flat, and no light wraps to the opposite edge. `psf` sums to 1, is centred on index
    `n // 2`, and may be larger than the image. Axes before the last `len(shape)` broadcast.
    """

    def __init__(self, psf: Array, shape: tuple[int, ...]) -> None:
        self.psf = psf
        traced = isinstance(shape[-1], Symbolic)
        symmetric, general = (CosineMatrices, MirroredMatrices) if traced else (CosineBasis, MirroredFourierBasis)
        self.basis: CosineBasis = (symmetric if _is_symmetric(psf, len(shape)) else general)(shape, psf)
        self.transfer, self._derived = self.basis.transfer(psf), dict[tuple, Any]()

    def __call__(self, image: Array) -> Array:
        return self.basis.filter(image, self.transfer)

    def adjoint(self, image: Array) -> Array:
        """The transpose of the blur."""
        return self.basis.filter_adjoint(image, self.transfer)

    def wiener(self, noise_to_signal: Array) -> Array:
        """The transfer function of the Wiener filter, given the ratio of the two power spectra."""
        xp = namespace(self.transfer)
        return xp.conj(self.transfer) / (xp.abs(self.transfer) ** 2 + noise_to_signal)

    def deconvolved(self, image: Array, noise_to_signal: Array) -> Array:
        """The image after that filter, on the object's grid."""
        return self.on_object_grid(self.basis.filter(image, self.wiener(noise_to_signal)))

    def smoothed(self, reach: float) -> "_Smoothed":
        """The blur, followed by a `smoothing`, at the cost of one."""
        return _Smoothed(self, self.derived(_smoothed_transfer, reach))

    def on_image_grid(self, values: Array) -> Array:
        """An object's mean in each of the image's pixels."""
        return values

    def on_object_grid(self, values: Array) -> Array:
        """The object that is even within each of the image's pixels."""
        return values

    def derived(self, make: Callable, *arguments: Any) -> Any:
        """`make(self, *arguments)`, which is worked out once and kept for as long as the blur is."""
        if (make, arguments) not in self._derived:
            self._derived[make, arguments] = make(self, *arguments)
        return self._derived[make, arguments]


class BinnedBlur(Blur):
    """Blurs an object on a grid twice as fine as the image's, and bins it. `psf` is on that grid.

    Its transfer function is that for an object which is even within each of the image's pixels.
    """

    def __init__(self, psf: Array, shape: tuple[int, ...]) -> None:
        super().__init__(coarse_psf(psf), shape)
        self._fine = Blur(psf, tuple(2 * n for n in shape))

    def __call__(self, image: Array) -> Array:
        return binned(self._fine(image))

    def adjoint(self, image: Array) -> Array:
        return self._fine.adjoint(repeated(image)) / 4

    def on_image_grid(self, values: Array) -> Array:
        return binned(values)

    def on_object_grid(self, values: Array) -> Array:
        return repeated(values)


class _Smoothed(NamedTuple):
    """Its adjoint is for means over each grid, so that both directions keep a flat field."""

    blur: Blur
    transfer: Array

    def __call__(self, estimate: Array, /) -> Array:
        return self.blur.basis.filter(self.blur.on_image_grid(estimate), self.transfer)

    def adjoint(self, image: Array, /) -> Array:
        return self.blur.on_object_grid(self.blur.basis.filter_adjoint(image, self.transfer))


def _smoothed_transfer(blur: Blur, reach: float) -> Array:
    return smoothing(blur.basis.frequency_squared, reach) * blur.transfer


def _is_symmetric(psf: Array, ndim: int) -> bool:
    xp = namespace(psf)
    # A graph chooses among round PSFs only.
    return isinstance(psf, Symbolic) or all(
        psf.shape[axis] % 2 == 1 and xp.max(xp.abs(psf - xp.flip(psf, axis=axis))) <= 1e-4 * xp.max(psf)
        for axis in range(-ndim, 0)
    )
