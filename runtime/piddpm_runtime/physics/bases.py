"""Frequency bases in which filtering an image is a multiplication."""

from functools import cached_property, lru_cache, reduce
from math import pi

import numpy as np
from array_api_compat import is_numpy_array
from scipy import fft

from piddpm_runtime.arrays import Array, constant, namespace


class CosineBasis:
    """The DCT-II over the last `len(shape)` axes, for mirrored edges and kernels that are symmetric along each axis."""

    def __init__(self, shape: tuple[int, ...], like: Array) -> None:
        self.shape, self.axes, self._like = shape, tuple(range(-len(shape), 0)), like
        self._frequencies = [np.arange(n) / (2 * n) for n in shape]

    def forward(self, image: Array) -> Array:
        """The image's spectrum."""
        if is_numpy_array(image):
            return fft.dctn(image, axes=self.axes, norm="ortho")
        return _along_axes(image, self._matrices)

    def inverse(self, spectrum: Array) -> Array:
        """The image of a spectrum, which it may overwrite."""
        if is_numpy_array(spectrum):
            return fft.idctn(spectrum, axes=self.axes, norm="ortho", overwrite_x=True)
        return _along_axes(spectrum, [matrix.T for matrix in self._matrices])

    def filter(self, image: Array, transfer: Array) -> Array:
        """The image, with each frequency scaled by `transfer`."""
        return self.inverse(self.forward(image) * transfer)

    def filter_adjoint(self, image: Array, transfer: Array) -> Array:
        """The transpose of `filter`."""
        return self.filter(image, transfer)

    def transfer(self, kernel: Array) -> Array:
        """The factor by which a kernel of any size, centred on index `n // 2`, scales each frequency."""
        return _along_axes(kernel, [constant(np.cos(phase), kernel) for phase in self._phases(kernel)])

    @cached_property
    def frequency_squared(self) -> Array:
        """|f|² in (cycles per pixel)², as the discrete Laplacian has it, so that filters made of it stay local."""
        return constant(reduce(_outer_sum, [(np.sin(np.pi * f) / np.pi) ** 2 for f in self._frequencies]), self._like)

    @cached_property
    def _matrices(self) -> list[Array]:
        return [constant(cosine_matrix(n), self._like) for n in self.shape]

    def _phases(self, kernel: Array) -> list[np.ndarray]:
        sizes = kernel.shape[-len(self.shape) :]
        return [2 * np.pi * f[:, None] * (np.arange(n) - n // 2) for f, n in zip(self._frequencies, sizes, strict=True)]


class FourierBasis(CosineBasis):
    """The DFT. It serves any kernel, but light wraps to the opposite edge, so the image needs a margin to discard."""

    def __init__(self, shape: tuple[int, ...], like: Array, period: tuple[int, ...] | None = None) -> None:
        super().__init__(shape, like)
        self._period = period or shape
        self._frequencies = [*map(fft.fftfreq, self._period[:-1]), fft.rfftfreq(self._period[-1])]
        self._fft = fft if is_numpy_array(like) else namespace(like).fft

    def forward(self, image: Array) -> Array:
        return self._fft.rfftn(image, axes=self.axes)

    def inverse(self, spectrum: Array) -> Array:
        return self._fft.irfftn(spectrum, s=self._period, axes=self.axes)[..., *map(slice, self.shape)]

    def filter_adjoint(self, image: Array, transfer: Array) -> Array:
        spectrum = self._fft.rfftn(image, s=self._period, axes=self.axes) * namespace(image).conj(transfer)
        return self._folded(self._fft.irfftn(spectrum, s=self._period, axes=self.axes))

    def transfer(self, kernel: Array) -> Array:
        return _along_axes(kernel + 0j, [constant(np.exp(-1j * phase), kernel) for phase in self._phases(kernel)])

    def _folded(self, period: Array) -> Array:
        """The transpose of continuing an image to a whole period."""
        return period


class MirroredFourierBasis(FourierBasis):
    """The DFT of the image beside its mirror images. No light wraps, at 2^ndim times the cost."""

    def __init__(self, shape: tuple[int, ...], like: Array) -> None:
        super().__init__(shape, like, period=tuple(2 * n for n in shape))

    def forward(self, image: Array) -> Array:
        xp = namespace(image)
        for axis in self.axes:
            image = xp.concat([image, xp.flip(image, axis=axis)], axis=axis)
        return super().forward(image)

    def _folded(self, period: Array) -> Array:
        for axis in self.axes:
            period = period + namespace(period).flip(period, axis=axis)
        return period[..., *map(slice, self.shape)]


@lru_cache(maxsize=16)
def cosine_matrix(length: int) -> np.ndarray:
    """The orthonormal DCT-II as a float32 matrix, for a library that has no such transform."""
    return fft.dct(np.eye(length), axis=0, norm="ortho").astype(np.float32)


def smoothing(frequency_squared: Array, reach: float) -> Array:
    """The transfer function of a positive kernel that falls off as exp(−r / reach)."""
    root = 1 / namespace(frequency_squared).sqrt(1 + (2 * pi * reach) ** 2 * frequency_squared)
    return root * root * root


def _outer_sum(first: Array, second: Array) -> Array:
    return first[..., None] + second


def _along_axes(array: Array, matrices: list[Array]) -> Array:
    """Multiply each of the last axes by its matrix."""
    xp = namespace(array)
    for matrix in reversed(matrices):
        array = xp.moveaxis(array @ matrix.T, -1, -len(matrices))
    return array
