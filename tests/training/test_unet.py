import pytest
import torch
from torch.nn import functional

from piddpm.networks.unet import UNet, _folded
from piddpm_runtime.methods.conditioning.plane import WienerConditioning


def network(blocks=1, **options):
    return UNet(WienerConditioning(), "clean", (8, 12), (0, blocks), (blocks,), 2, **options).eval()


def inputs(height, width):
    torch.manual_seed(0)
    return torch.randn(2, 1, height, width), torch.randn(2, 3, height, width), torch.rand(2), torch.randn(2, 2)


@pytest.mark.parametrize("fold", [1, 2, 4])
def test_folding_is_pixel_unshuffle(fold):
    planes = inputs(8, 12)[1]
    assert torch.equal(_folded(planes, fold), functional.pixel_unshuffle(planes, fold))


@pytest.mark.parametrize("move", [lambda x: x.flip(2), lambda x: x.rot90(1, (2, 3))])
def test_with_eight_views_the_result_turns_with_the_image(move):
    (state, features, *rest), unet = inputs(16, 24), network(views=8)
    torch.testing.assert_close(unet(move(state), move(features), *rest)[0], move(unet(state, features, *rest)[0]))


def test_a_deeper_network_starts_as_the_one_that_it_grew_from():
    small, deep, given = network(), network(blocks=2), inputs(13, 18)
    deep.start_from(small)
    torch.testing.assert_close(deep(*given), small(*given))
