import pytest
import torch

from piddpm.data.datamodule import Micrographs
from piddpm.modules import PIDDPM
from piddpm.modules.ddpm import Diffused
from piddpm_runtime import InputError
from piddpm_runtime.models.schedule import Schedule
from piddpm_runtime.models.spec import Sampling


def diffused(module, alpha_bar):
    torch.manual_seed(0)
    batch = next(Micrographs(patch=32, batch_size=3).examples(module.spec))
    observation = batch.observation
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


@pytest.mark.parametrize(
    ("short", "description"),
    [
        ({}, {"name": "wiener", "levels": []}),
        ({"wiener_levels": [0.3, 0.03]}, {"name": "wiener", "levels": [0.3, 0.03]}),
        ({"slices": 5, "solver_iterations": 4}, {"name": "stack", "solver_iterations": 4}),
    ],
)
def test_the_short_forms_stand_for_a_conditioning(short, description):
    spec = PIDDPM(nu=0, predicts="clean", conditioning=description).spec
    assert spec == PIDDPM(nu=0, predicts="clean", **short).spec
    assert description.items() <= spec.conditioning.items()


def test_a_stack_model_is_unguided_unless_asked():
    def guidance(**settings):
        return PIDDPM(nu=0, predicts="clean", sampling=Sampling(guidance=3), **settings).spec.sampling.guidance

    assert (guidance(), guidance(slices=5), guidance(conditioning={"name": "stack"})) == (3, 0, 0)
    assert (guidance(stack_guidance=2), guidance(slices=5, stack_guidance=2)) == (3, 2)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"conditioning": {"name": "weiner"}}, "not known. Give the name wiener or stack"),
        ({"conditioning": {"name": "wiener", "level": [1]}}, "only settings of that conditioning"),
        ({"conditioning": {"name": "wiener", "levels": 0.3}}, "only settings of that conditioning"),
        ({"conditioning": {"name": "stack"}, "solver_iterations": 3}, "either --model.conditioning"),
        ({"slices": 5, "wiener_levels": [1]}, "no Wiener levels"),
        ({"conditioning": {"name": "stack"}, "upscale": 2}, "2x model is for planes"),
        ({"std_scale": 0}, "above 0"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        PIDDPM(nu=0, predicts="clean", **settings)
