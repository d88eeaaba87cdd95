import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from piddpm.configs import Configs
from piddpm.recipes.stages import Recipes
from piddpm_export.onnx_file import history_of
from piddpm_runtime.models.catalogue import shipped
from piddpm_runtime.models.session import Model

CARD = Path(__file__).parents[2] / "docs" / "models.md"


def printed(piddpm, names):
    done = piddpm("fit", *(f"--config={name}" for name in names.split()), "--print_config")
    return yaml.safe_load(done.out)


def test_every_shipped_model_has_a_recipe():
    assert set(Configs().models) == set(shipped())


@pytest.mark.parametrize("name", shipped())
def test_a_recipe_describes_its_shipped_file(name):
    recipes, spec = Recipes(Configs()), Model(name).spec
    module, data = recipes.build(name)
    assert replace(module.spec, trained_for=json.loads(json.dumps(data.trained_for()))) == spec
    stages = [stage["stage"] for stage in history_of(name)]
    assert list(dict.fromkeys(stages)) == recipes.stages([name])  # A continued stage is recorded again.
    steps = sum(stage["steps"] for stage in history_of(name))
    assert any(
        row.startswith(f"| `{name}` |") and f"| {steps:,} |" in row for row in CARD.read_text("utf-8").split("\n")
    )


def test_a_stage_that_models_share_comes_once_and_before_them():
    recipes = Recipes(Configs())
    assert recipes.stages(["best", "standard-blind", "live"]) == [
        *("standard-base", "standard", "best"),
        *("standard-blind", "live"),
    ]
    assert recipes.sharing(["standard-3d"]) == ["best-3d", "standard-3d"]


@pytest.mark.parametrize(
    ("layered", "alone"),
    [
        ("standard standard-aligned", "standard"),
        ("standard live", "live"),
        ("standard standard-aligned best", "best"),
        ("standard-3d standard-3d-soft", "standard-3d-soft"),
        ("standard-3d standard-3d-aligned best-3d standard-3d-quick", "standard-3d-quick"),
    ],
)
def test_naming_the_earlier_stages_changes_nothing(piddpm, layered, alone):
    assert printed(piddpm, layered) == printed(piddpm, alone)


def test_a_users_config_can_extend_a_shipped_one(piddpm):
    Path("mine.yaml").write_text("extends: standard\nmodel: {init_args: {learning_rate: 1e-5}}")
    model = printed(piddpm, "mine.yaml")["model"]["init_args"]
    assert (model["learning_rate"], model["sampling"]["guidance"], model["nu"]) == (1e-5, 3.2, 0.02)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("extends: mine.yaml", "back to itself"), ("extends: none", "neither a file"), ("a: [", "not valid YAML")],
)
def test_a_broken_config_is_refused(refused, text, cause):
    Path("mine.yaml").write_text(text)
    assert cause in refused("fit", "--config=mine.yaml")
