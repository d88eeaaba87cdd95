"""Convolution with a PSF, as a linear operator with an exact adjoint."""

from piddpm_runtime.arrays import Array, Symbolic, namespace
from piddpm_runtime.optics.bases import CosineBasis, MirroredFourierBasis
from piddpm_runtime.optics.matrix_bases import CosineMatrices, MirroredMatrices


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
        self.transfer = self.basis.transfer(psf)

    def __call__(self, image: Array) -> Array:
        return self.basis.filter(image, self.transfer)

    def adjoint(self, image: Array) -> Array:
        return self.basis.filter_adjoint(image, self.transfer)

    def wiener(self, noise_to_signal: Array) -> Array:
        """The transfer function of the Wiener filter, given the ratio of the two power spectra."""
        xp = namespace(self.transfer)
        return xp.conj(self.transfer) / (xp.abs(self.transfer) ** 2 + noise_to_signal)


def _is_symmetric(psf: Array, ndim: int) -> bool:
    xp = namespace(psf)
    # A graph chooses among round PSFs only.
    return isinstance(psf, Symbolic) or all(
        psf.shape[axis] % 2 == 1 and xp.max(xp.abs(psf - xp.flip(psf, axis=axis))) <= 1e-4 * xp.max(psf)
        for axis in range(-ndim, 0)
    )
