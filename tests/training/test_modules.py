import pytest
import torch

from piddpm.data.datamodule import Batches, Micrographs
from piddpm.modules import PIDDPM
from piddpm.modules.ddpm import Diffused
from piddpm_runtime.models.schedule import Schedule


def diffused(module, alpha_bar):
    torch.manual_seed(0)
    batch = Batches(Micrographs(patch=32).examples(1), 3)[0]
    observation = module.observe(batch)
    clean, alpha_bar = observation.normalise(batch.truth), torch.full((3, 1, 1, 1), alpha_bar)
    noise = torch.randn_like(clean)
    return Diffused(observation, clean, noise, alpha_bar.sqrt() * clean + (1 - alpha_bar).sqrt() * noise, alpha_bar)


def test_the_papers_term_is_a_filtered_copy_of_the_noise():
    module = PIDDPM(nu=0.1, schedule=Schedule(final_alpha_bar=1e-4))
    batch = diffused(module, 0.36)
    blur = batch.observation.operator
    expected = batch.noise + 0.1 * 0.6 * 2 * 0.8 * blur.adjoint(blur(batch.noise))
    torch.testing.assert_close(module.noise_target(batch), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("norm", [1, 2])
def test_the_physics_loss_sees_only_what_the_optics_pass(norm):
    module = PIDDPM(predicts="clean", norm=norm)
    batch = diffused(module, 0.5)
    checker = 0.3 * (-1) ** (torch.arange(32)[:, None] + torch.arange(32))
    right, hidden, plain = (
        module.losses(batch, batch.clean + error, 0 * batch.clean)["physics"] for error in (0, checker, 0.3)
    )
    assert right == 0 and hidden < plain / 5
