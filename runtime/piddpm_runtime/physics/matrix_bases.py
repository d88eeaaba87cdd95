"""The bases for planes as matrix products, built from the image's size inside an exported graph.

onnxruntime's DFT is slow on the CPU and missing on CUDA, while every device multiplies matrices well.
"""

from math import pi

import numpy as np

from piddpm_runtime.arrays import Array, constant, counting
from piddpm_runtime.physics.bases import CosineBasis


class CosineMatrices(CosineBasis):
    """`CosineBasis`, for a shape that may be symbolic."""

    def __init__(self, shape: tuple[int, ...], like: Array) -> None:
        self.shape, self._like = shape, like
        self._frequencies = [counting(n) / (2 * n) for n in shape]
        self._cosines = [self._waves(np.cos, n) for n in shape]

    def forward(self, image: Array) -> Array:
        return self._cosines[0] @ image @ self._cosines[1].T

    def inverse(self, spectrum: Array) -> Array:
        return self._cosines[0].T @ spectrum @ self._cosines[1]

    def _waves(self, wave: np.ufunc, n: int) -> Array:
        """Rows of wave(πk(2j + 1) / 2n), scaled as in the orthonormal DCT."""
        k = counting(n)[:, None]
        # Whole turns are dropped while the phase is still an integer, which keeps single precision enough.
        phase = (k * (2 * counting(n) + 1) + 2 * n) % (4 * n) - 2 * n
        return constant(wave(phase * (pi / (2 * n))) * np.sqrt((1 + (k > 0)) / n), self._like)


class MirroredMatrices(CosineMatrices):
    """`MirroredFourierBasis`, for a shape that may be symbolic.

    A mirrored image holds only cosines, each of which a lopsided kernel also turns partly into a sine. A spectrum's
    rows are the frequencies +f along y, and then −f.
    """

    def __init__(self, shape: tuple[int, ...], like: Array) -> None:
        super().__init__(shape, like)
        self._frequencies[0] = np.concat([self._frequencies[0], -self._frequencies[0]])
        self._sines = [self._waves(np.sin, n) for n in shape]

    def forward(self, image: Array) -> Array:
        return np.concat([super().forward(image)] * 2, axis=-2)

    def inverse(self, spectrum: Array) -> Array:
        (cos_y, cos_x), (sin_y, sin_x), (even, odd) = self._cosines, self._sines, self._parts(spectrum)
        return cos_y.T @ (even.real @ cos_x - even.imag @ sin_x) - sin_y.T @ (odd.imag @ cos_x + odd.real @ sin_x)

    def filter_adjoint(self, image: Array, transfer: Array) -> Array:
        (cos_y, cos_x), (sin_y, sin_x), (even, odd) = self._cosines, self._sines, self._parts(transfer)
        cosines, sines = cos_y @ image, sin_y @ image
        spectrum = even.real * (cosines @ cos_x.T) - even.imag * (cosines @ sin_x.T)
        return super().inverse(spectrum - odd.imag * (sines @ cos_x.T) - odd.real * (sines @ sin_x.T))

    def transfer(self, kernel: Array) -> Array:
        down, across = (np.cos(phase) - 1j * np.sin(phase) for phase in self._phases(kernel))
        return constant(down @ kernel @ across.T, kernel)

    def _parts(self, spectrum: Array) -> tuple[Array, Array]:
        """Those that are even and odd in the frequency along y."""
        plus, minus = spectrum[..., : self.shape[0], :], spectrum[..., self.shape[0] :, :]
        return (plus + minus) / 2, (plus - minus) / 2
