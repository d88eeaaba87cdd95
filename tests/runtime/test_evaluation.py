import csv

import numpy as np
import pytest
import tifffile
import torch

from piddpm.metrics import scores
from piddpm_runtime.evaluation import score
from piddpm_runtime.specimens import specimen


@pytest.fixture
def pair(rng):
    truth = 1000 + 500 * specimen(200, rng, "nuclei")[:, :187]
    return truth + rng.normal(0, 20, truth.shape).astype(np.float32), truth


def test_scores_match_torchmetrics(pair):
    expected = scores(*(torch.tensor(x)[None, None] for x in pair))
    assert score(*pair) == pytest.approx({name: value.item() for name, value in expected.items()}, rel=2e-3)


def test_a_fit_removes_scale_and_offset(pair):
    image, truth = pair
    assert score(3 * image - 70, truth, fit=True) == pytest.approx(score(image, truth, fit=True), rel=1e-4)
    assert score(image, truth, fit=True)["psnr"] >= score(image, truth)["psnr"]


def test_folders_give_a_table_and_a_csv_whose_names_stay_text(piddpm, refused, pair, tmp_path, optics_flags):
    for folder, pixels in zip(("in", "truth"), pair, strict=True):
        (tmp_path / folder).mkdir()
        for name in ("=1+1", "b"):
            tifffile.imwrite(f"{folder}/{name}.tif", pixels)
    piddpm("restore", "in", "-o", "out", "--uncertainty", *optics_flags)
    printed = piddpm("evaluate", "out", "--truth", "truth", "--csv", "scores.csv").out
    assert [line.split()[0] for line in printed.splitlines()] == ["PSNR", "=1+1", "b", "mean"]
    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text("utf-8-sig").splitlines()))
    assert [row["name"] for row in rows] == ["'=1+1", "b"]
    assert float(rows[1]["psnr"]) == pytest.approx(score(tifffile.imread("out/b.ome.tif"), pair[1])["psnr"])

    assert "already exists" in refused("evaluate", "out", "--truth", "truth", "--csv", "scores.csv")
    tifffile.imwrite("truth/b.tif", pair[1][:50])
    assert "shape" in refused("evaluate", "out/b.ome.tif", "--truth", "truth/b.tif")
    (tmp_path / "truth" / "b.tif").unlink()
    assert "no truth of the same name" in refused("evaluate", "out", "--truth", "truth")
