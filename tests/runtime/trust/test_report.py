import shutil

import numpy as np
import pytest

from piddpm_runtime import Microscope, simulate
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff
from piddpm_runtime.specimens.volumes import volume

MARKUP = "</script><img src=x onerror=\"document.title='run'\">"
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()


def test_the_report_works_in_a_browser_and_names_stay_text(piddpm, page, tmp_path, rng):
    scope = Microscope(1.2, 520, 0.1, z_step_um=0.3)
    pixels = np.stack(
        [simulate(volume((6, 64, 80), 3, rng, kind), scope, 3000, background=5)[0] for kind in ("filaments", "spots")]
    )
    channels = tuple(Channel(name, optics={"na": 1.2, "emission_nm": 520}) for name in (MARKUP, "DAPI"))
    ome_tiff.write(tmp_path / "a &amp; b.tif", [Scene(pixels, "CZYX", channels, pixel_um=0.1, z_step_um=0.3)])
    assert "channel 1: Checks:" in piddpm("restore", "a &amp; b.tif", "-o", "out", "--report", "--na", 1.2).out

    errors, requests = [], []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "out" / "a &amp; b.html").as_uri())
    assert page.title() == page.inner_text("h1") == "a &amp; b.tif"
    assert page.locator("option").all_text_contents() == [MARKUP, "DAPI"]
    assert "NA\t1.2\tflag" in page.inner_text("#optics") and "in 3D" in page.inner_text("#methods")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [80] * 4
    assert page.inner_text("#bar") == "2 µm"
    assert page.locator("#bar").bounding_box()["width"] == pytest.approx(
        page.locator("#after").bounding_box()["width"] / 4, abs=1
    )

    shots = [page.locator("#main").screenshot()]
    for act in (lambda: page.fill("#split", "10"), lambda: page.fill("#zoom", "2"), lambda: page.fill("#slice", "0"),
                lambda: page.select_option("#channel", "1")):  # fmt: skip
        act()
        shots.append(page.locator("#main").screenshot())
    assert len(set(shots)) == len(shots)
    assert not errors and [url for url in requests if not url.startswith("data:")] == [page.url]


def test_a_report_is_kept_on_a_rerun_and_another_page_is_not_replaced(piddpm, refused, tmp_path, filaments):
    ome_tiff.write(tmp_path / "in.tif", [Scene(filaments[0], "YX", (Channel(),))])
    arguments = ("restore", "in.tif", "-o", "out", "--report", "--method", "wiener")
    piddpm(*arguments)
    assert "finished before" in piddpm(*arguments).out
    (tmp_path / "out" / "in.html").write_text("mine")
    assert "already exists" in refused(*arguments)
