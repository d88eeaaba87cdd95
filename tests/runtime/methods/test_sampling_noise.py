import numpy as np
from scipy import stats

from piddpm_runtime.methods.diffusion.sampling_noise import BLOCK, positional_noise


def test_noise_is_normal_and_white_well_beyond_its_block():
    noise = positional_noise(0, (slice(0, 512), slice(0, 512)), 1, range(1), 0, 1)[0, 0]
    assert stats.kstest(noise[40 : 40 + BLOCK, 90 : 90 + BLOCK].ravel(), "norm").pvalue > 0.01
    correlation = np.fft.ifft2(np.abs(np.fft.fft2(noise)) ** 2).real / noise.size
    assert abs(correlation[0, 0] - 1) < 0.05
    assert np.abs(correlation.ravel()[1:]).max() < 0.2
    correlation[::BLOCK, ::BLOCK] = 0
    assert np.abs(correlation).max() < 0.03
