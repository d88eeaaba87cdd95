"""The paper's three scores."""

import torch
from torch import Tensor
from torchmetrics.functional import normalized_root_mean_squared_error
from torchmetrics.functional.image import multiscale_structural_similarity_index_measure, peak_signal_noise_ratio

from piddpm_runtime.evaluation import MS_SSIM_SIDE


def psnr(image: Tensor, truth: Tensor) -> Tensor:
    """In decibels, over the truth's range."""
    return peak_signal_noise_ratio(image, truth, data_range=float(truth.max() - truth.min()))


def scores(image: Tensor, truth: Tensor) -> dict[str, Tensor]:
    """PSNR, five-scale MS-SSIM and NRMSE of planes (N, 1, Y, X), all over the truth's range.

    MS-SSIM is NaN for planes under 176 pixels a side.
    """
    # SSIM's luminance term would be blinded by a camera's offset.
    low, span = truth.min(), truth.max() - truth.min()
    image, truth = ((image - low) / span).float(), ((truth - low) / span).float()
    large = min(truth.shape[-2:]) >= MS_SSIM_SIDE
    return {
        "psnr": psnr(image, truth),
        "ms_ssim": multiscale_structural_similarity_index_measure(image, truth, data_range=1.0)
        if large
        else torch.tensor(torch.nan),
        "nrmse": normalized_root_mean_squared_error(image.flatten(), truth.flatten(), normalization="range"),
    }
