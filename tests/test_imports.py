import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "runtime/piddpm_runtime", ROOT / "piddpm", ROOT / "export/piddpm_export"]

# From the bottom up. A part imports only itself and parts in the lines above its own.
RUNTIME = [
    "errors notes parallel tiling pictures specimens",
    "arrays",
    "optics",
    "diffusion classical io",
    "stacks inference",
    "options simulation",
    "engine",
    "trust",
    "files",
    "restorer",
    "evaluation doctor integrations lightfield",
    "demo",
]
TRAINING = ["networks metrics optimiser", "data", "modules", "callbacks", "training"]
LAYERS = [
    *([f"piddpm_runtime.{part}" for part in line.split()] for line in RUNTIME),
    *([f"piddpm.{part}" for part in line.split()] for line in TRAINING),
    ["piddpm_export"],
    ["piddpm.cli"],
    ["piddpm.__main__"],
]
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


@pytest.mark.parametrize("library", ["torch", "lightning", "onnx", "wandb"])
def test_the_runtime_never_imports_what_only_training_installs(library):
    for module, file in SOURCES.items():
        if module.startswith("piddpm_runtime"):
            assert library not in {name.split(".")[0] for name in imports(file)}, module
