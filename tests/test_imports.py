import ast
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "runtime/piddpm_runtime", ROOT / "piddpm", ROOT / "export/piddpm_export"]

# From the bottom up. A part imports only itself and parts in the lines above its own.
RUNTIME = [
    "errors notes parallel pictures specimens",
    "arrays run",
    "optics models",
    "physics options",
    "estimation methods io",
    "tiles",
    "problem",
    "trust",
    "planning",
    "batch restorer",
    "evaluation doctor integrations lightfield",
    "demo",
]
TRAINING = ["networks metrics optimiser configs", "data", "modules", "callbacks", "training"]
LAYERS = [
    *([f"piddpm_runtime.{part}" for part in line.split()] for line in RUNTIME),
    *([f"piddpm.{part}" for part in line.split()] for line in TRAINING),
    ["piddpm_export"],
    ["piddpm.recipes"],
    ["piddpm.cli"],
    ["piddpm.__main__"],
]
RUNNERS = ("threads", "lazy", "cluster")
GRAPH = "piddpm_runtime.methods.graph"
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}
SOURCES = {
    ".".join(file.relative_to(package.parent).with_suffix("").parts): file
    for package in PACKAGES
    for file in package.rglob("*.py")
    if file != package / "__init__.py"  # The front doors.
}


def part_of(module):
    return next((part for part in LEVELS if f"{module}.".startswith(f"{part}.")), None)


def imports(file):
    """Those inside functions count too."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_part_has_a_place():
    assert set(map(part_of, SOURCES)) == set(LEVELS)


def test_imports_point_down():
    upward = [
        f"{module} imports {name}"
        for module, file in SOURCES.items()
        for name in imports(file)
        if part_of(name) not in (None, part_of(module)) and LEVELS[part_of(name)] >= LEVELS[part_of(module)]
    ]
    assert not upward


@pytest.mark.parametrize(
    ("part", "unseen"),
    [
        ("methods", ["estimation", "io", "optics.microscope.Microscope", "optics.stated"]),
        *((f"tiles.{runner}", ["physics", "optics", "options.Options", "models"]) for runner in RUNNERS),
    ],
)
def test_a_method_sees_only_a_physics_and_a_runner_only_a_plan(part, unseen):
    modules = [module for module in SOURCES if module.startswith(f"piddpm_runtime.{part}") and module != GRAPH]
    forbidden = tuple(f"piddpm_runtime.{name}" for name in unseen)
    assert modules
    assert not [(module, name) for module in modules for name in imports(SOURCES[module]) if name.startswith(forbidden)]


def test_one_runtime_file_knows_what_a_graph_has_built_in():
    knowing = {module for module, file in SOURCES.items() if re.search("BuiltIn|built_into?", file.read_text("utf-8"))}
    assert {module for module in knowing if module.startswith("piddpm_runtime")} == {GRAPH}


def definitions():
    return [(module, node) for module, file in SOURCES.items() for node in ast.parse(file.read_bytes()).body]


def test_no_two_public_classes_share_a_name():
    names = Counter(node.name for _, node in definitions() if isinstance(node, ast.ClassDef) and node.name[0] != "_")
    assert not [name for name, count in names.items() if count > 1]


def test_public_functions_and_classes_have_docstrings():
    public = [(m, n) for m, n in definitions() if isinstance(n, ast.ClassDef | ast.FunctionDef) and n.name[0] != "_"]
    assert not [f"{module}.{node.name}" for module, node in public if not ast.get_docstring(node)]


@pytest.mark.parametrize("library", ["torch", "lightning", "onnx", "wandb"])
def test_the_runtime_never_imports_what_only_training_installs(library):
    for module, file in SOURCES.items():
        if module.startswith("piddpm_runtime"):
            assert library not in {name.split(".")[0] for name in imports(file)}, module
