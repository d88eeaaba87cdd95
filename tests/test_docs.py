import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import piddpm_runtime
from piddpm_runtime.evaluation import psnr

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    (page.stem, code)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
]
EXTENSIONS = {
    section.partition("\n")[0]: re.findall(r'```\w+ title="(.*?)"\n(.*?)```', section, re.DOTALL)
    for section in (ROOT / "docs/extending.md").read_text("utf-8").split("\n## ")[1:]
}


def gains_and_knows_its_error(image, truth, sharp, found, **_):
    assert psnr(sharp, truth) > psnr(image, truth) + 3
    assert np.mean(np.abs(found.image - truth) < 1.645 * found.std) == pytest.approx(0.9, abs=0.08)


def smooths_an_even_field(noisy, restored):
    assert restored.mean() == pytest.approx(noisy.mean(), rel=1e-3)
    assert restored.std() < noisy.std() / 3


# What each page's example must have achieved, given the names that it leaves.
PROMISES = {
    "restoring": gains_and_knows_its_error,
    "acquisition": lambda frame, sharp, **_: smooths_an_even_field(frame, sharp),
    "large-data": lambda series, first, **_: smooths_an_even_field(series[0].compute(), first),
}


@pytest.mark.parametrize(("page", "code"), EXAMPLES, ids=[page for page, _ in EXAMPLES])
def test_python_examples_do_what_they_say(page, code):
    exec(code, names := {})
    PROMISES[page](**names)


@pytest.mark.parametrize("title", EXTENSIONS)
def test_each_extension_is_one_file_and_one_line(title, tmp_path):
    (new_file, code), (listing, change), (_, script) = EXTENSIONS[title]
    package = shutil.copytree(Path(piddpm_runtime.__file__).parent, tmp_path / "piddpm_runtime")
    (package / new_file).write_text(code, "utf-8")

    def run():
        paths = os.pathsep.join([str(tmp_path), *sys.path])
        settings = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": paths}, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, "-c", script], **settings)

    assert run().returncode, "the example works without its line"
    before, added = (line[1:] for line in change.splitlines())
    text = (package / listing).read_text("utf-8")
    (package / listing).write_text(text.replace(f"{before}\n", f"{before}\n{added}\n", 1), "utf-8")
    assert not (done := run()).returncode, done.stderr


def test_source_files_that_the_manual_names_exist():
    sources = [
        path.as_posix()
        for folder in ("runtime", "piddpm", "export", "tests", "benchmarks")
        for path in (ROOT / folder).rglob("*.py")
    ]
    for page in ("architecture", "equations"):
        for name in re.findall(r"`\s*([\w/]+\.py)`", (ROOT / f"docs/{page}.md").read_text("utf-8")):
            assert any(source.endswith(f"/{name}") for source in sources), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            ]
