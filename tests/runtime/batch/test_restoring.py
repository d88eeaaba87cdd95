import json
from dataclasses import replace

import numpy as np
import ome_types
import pytest
import tifffile
from scipy.ndimage import uniform_filter

from piddpm_runtime import Microscope, Restorer, restore, simulate
from piddpm_runtime.evaluation import psnr
from piddpm_runtime.io.axes import whole
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff
from piddpm_runtime.specimens import specimen

GREEN = Channel("GFP", (0, 255, 0), "widefield", {"na": 1.4, "emission_nm": 520})
RED = Channel('<Cy5> & "µ"', (255, 0, 255), "widefield", {"na": 1.4, "emission_nm": 670})
RAMPS = "lif/PR2729_frameOrderCombinedScanTypes.lif"  # A test pattern of ramps, which no blur could give.


@pytest.fixture
def save(tmp_path):
    def write(pixels, axes="YX", channels=(GREEN,), name="in.ome.tif", **known):
        ome_tiff.write(tmp_path / name, [Scene(pixels, axes, channels, **{"pixel_um": 0.065} | known)])
        return name

    return write


def by_channel(scene, pixels):
    return np.moveaxis(pixels, scene.axes.index("C"), 0) if "C" in scene.axes else [pixels]


def coarse(pixels):
    """The means of 9 x 9 pixels, in which little is left of the noise or the blur."""
    return uniform_filter(pixels.astype(np.float32), 9, axes=(-2, -1))


def record(path):
    return json.loads(ome_types.from_tiff(path).images[0].description)["piddpm"]


@pytest.mark.parametrize("axes", ["TZCYX", "ZCYX", "CTYX", "CYX"])
def test_axes_scale_names_and_colours_are_kept_with_a_psf_for_each_channel(piddpm, save, scope, rng, axes):
    pixels = rng.poisson(100, [{"T": 2, "Z": 3, "C": 2, "Y": 40, "X": 33}[axis] for axis in axes]).astype(np.float32)
    steps = {"z_step_um": 0.3 if "Z" in axes else None, "time_step_s": 2.5 if "T" in axes else None}
    assert piddpm("restore", save(pixels, axes, (GREEN, RED), **steps), "-o", "out").status == 0

    described = ome_types.from_tiff("out/in.ome.tif", validate=True).images[0].pixels
    assert (described.physical_size_x, described.physical_size_z, described.time_increment) == (0.065, *steps.values())
    assert [(c.name, c.color.as_rgb_tuple()) for c in described.channels] == [(c.name, c.colour) for c in (GREEN, RED)]
    with tifffile.TiffFile("out/in.ome.tif") as tiff:
        result = tiff.asarray()
        assert (tiff.series[0].axes, result.dtype) == (axes, np.float32)
    for index, emission in enumerate((520, 670)):
        expected = restore(
            pixels.take(index, axes.index("C")), replace(scope, emission_nm=emission, z_step_um=steps["z_step_um"])
        )
        np.testing.assert_allclose(result.take(index, axes.index("C")), expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "uint16"])
def test_each_scene_and_channel_holds_its_own_result_and_uncertainty(piddpm, tmp_path, rng, dtype):
    layouts = [("CYX", (2, 30, 40), 0.1), ("CYX", (2, 30, 40), 0.08), ("YX", (25, 1), 0.1), ("TYX", (3, 20, 5), 0.1)]
    scenes = [
        Scene(rng.poisson(50, shape), axes, (GREEN, RED) if "C" in axes else (RED,), f"well {number}", pixel_um)
        for number, (axes, shape, pixel_um) in enumerate(layouts)
    ]
    ome_tiff.write(tmp_path / "in.tif", scenes)
    piddpm("restore", "in.tif", "-o", "out.tif", "--uncertainty", "--dtype", dtype)
    with open_image(tmp_path / "out.tif") as images, open_image(tmp_path / "out.std.tif") as deviations:
        for scene, image, std in zip(scenes, images, deviations, strict=True):
            assert (image.name, image.axes, image.pixel_um) == (scene.name, scene.axes, scene.pixel_um)
            for index, channel in enumerate(scene.channels):
                part = index if "C" in scene.axes else ...
                optics = Microscope(1.4, channel.optics["emission_nm"], scene.pixel_um)
                alone = Restorer(optics, uncertainty=True).run(scene.pixels[part])
                np.testing.assert_allclose(whole(image)[part], alone.image, atol=0.501 if dtype == "uint16" else 1e-3)
                np.testing.assert_allclose(whole(std)[part], alone.std, rtol=1e-4)


def test_the_record_says_where_each_value_came_from(piddpm, save, filaments, tmp_path):
    (tmp_path / "scope.yaml").write_text("NA: 1.2\npixel_size: 7e-2\noffset: 100\n")
    piddpm("restore", save(filaments[0]), "-o", "out.tif", "--optics", "scope.yaml", "--na", "1.35", "--seed", "4")
    (channel,) = record("out.tif")["channels"]
    found = {name: tuple(channel["optics"][name].values()) for name in ("na", "pixel_um", "emission_nm")}
    assert found == {"na": (1.35, "flag"), "pixel_um": (0.07, "flag"), "emission_nm": (520, "metadata")}
    assert (channel["settings"]["model"], channel["settings"]["seed"]) == ("standard.onnx", 4)


def test_missing_optics_are_estimated_and_said_to_be(piddpm, filaments):
    image, truth = filaments
    tifffile.imwrite("in.tif", image)
    assert "estimated from the image" in piddpm("restore", "in.tif", "-o", "out.tif").out
    assert record("out.tif")["channels"][0]["optics"]["cutoff"]["source"] == "estimate"
    assert psnr(tifffile.imread("out.tif"), truth) > psnr(image, truth) + 1


@pytest.mark.parametrize(("factor", "line"), [(0.45, "finer detail"), (2.5, "blurrier"), (1, None)])
def test_a_pixel_size_that_contradicts_the_image_is_pointed_out(piddpm, save, scope, rng, factor, line):
    image, truth = simulate(specimen(256, rng, "spots") + specimen(256, rng, "filaments"), scope, 5000, background=9)
    lines = piddpm("restore", save(image, pixel_um=0.065 * factor), "-o", "out.tif").out.splitlines()[1:]
    lines = [each for each in lines if "assumed" not in each]
    assert line in lines[0] if line else not lines
    assert psnr(tifffile.imread("out.tif"), truth) > psnr(image, truth)


@pytest.mark.parametrize("method", ["pi-ddpm", "richardson-lucy"])
def test_an_image_that_is_deconvolved_already_is_pointed_out(piddpm, save, filaments, scope, method):
    assert (
        "deconvolved already"
        in piddpm("restore", save(restore(filaments[0], scope, method=method)), "-o", "out.tif").out
    )


def test_transmitted_light_passes_through(piddpm, save, filaments, scope):
    pixels = np.stack([filaments[0].T, filaments[0]])
    lamp = Channel(instrument="transmitted light", optics={"na": 1.4})
    printed = piddpm("restore", save(pixels, "CYX", (lamp, GREEN)), "-o", "out.tif").out
    assert "channel 0: Transmitted light" in printed
    result = tifffile.imread("out.tif")
    np.testing.assert_array_equal(result[0], pixels[0])
    np.testing.assert_allclose(result[1], restore(pixels[1], scope), rtol=1e-5)


@pytest.mark.parametrize(
    ("mode", "line"),
    [("SpinningDiskConfocal", "as a confocal"), ("TIRF", "as a widefield"), ("SPIM", "light sheet"),
     ("MultiPhotonMicroscopy", "square of the excitation"), ("STED", "STED PSF")],
)  # fmt: skip
def test_other_microscopes_get_a_named_approximation(piddpm, filaments, mode, line):
    channel = {
        "AcquisitionMode": mode,
        "EmissionWavelength": 520,
        "ExcitationWavelength": 900 if "Multi" in mode else 488,
    }
    tifffile.imwrite(
        "in.ome.tif",
        filaments[0],
        metadata={"axes": "YX", "PhysicalSizeX": 0.04, "PhysicalSizeY": 0.04, "Channel": channel},
    )
    done = piddpm("restore", "in.ome.tif", "-o", "out", "--na", 1.3)
    assert done.status == 0 and line in done.out


def test_an_unlabelled_stack_asks_for_its_axes(piddpm, refused, optics_flags, rng):
    tifffile.imwrite("in.tif", rng.poisson(80, (5, 30, 30)).astype(np.uint16))
    assert "--axes ZYX or --axes TYX" in refused("restore", "in.tif", "-o", "out", *optics_flags)
    assert "does not fit" in refused("restore", "in.tif", "-o", "out", "--axes", "TZYX")
    assert "z step is not known" in piddpm("restore", "in.tif", "-o", "z.tif", "--axes", "ZYX", *optics_flags).out
    assert "too far apart" in piddpm("restore", "in.tif", "-o", "far.tif", "--z-step", 5, *optics_flags).out
    piddpm("restore", "in.tif", "-o", "t.tif", "--axes", "tyx", *optics_flags)
    np.testing.assert_array_equal(tifffile.imread("t.tif"), tifffile.imread("far.tif"))


def test_axes_can_put_the_channels_last(piddpm, optics_flags, rng, scope):
    pixels = rng.poisson(80, (30, 34, 2)).astype(np.uint16)
    tifffile.imwrite("in.tif", pixels)
    piddpm("restore", "in.tif", "-o", "out.tif", "--axes", "YXC", *optics_flags)
    np.testing.assert_allclose(tifffile.imread("out.tif"), [restore(pixels[..., c], scope) for c in (0, 1)], rtol=1e-5)


def test_chosen_channels_take_their_own_wavelengths(piddpm, rng):
    pixels = rng.poisson(80, (40, 40, 3)).astype(np.uint8)
    tifffile.imwrite("in.tif", pixels, photometric="rgb")
    piddpm(
        "restore",
        "in.tif",
        "-o",
        "out.tif",
        "--channels",
        "0,2",
        "--na",
        1.4,
        "--pixel-size",
        0.065,
        "--emission",
        "600,520,450",
    )
    wanted = [restore(pixels[..., channel], Microscope(1.4, nm, 0.065)) for channel, nm in ((0, 600), (2, 450))]
    np.testing.assert_allclose(tifffile.imread("out.tif"), wanted, rtol=1e-5)


def test_upscaling_halves_the_pixel_size(piddpm, save, filaments, scope):
    piddpm("restore", save(filaments[0]), "-o", "out", "--upscale", 2, "--uncertainty")
    wanted = Restorer(scope, upscale=2, uncertainty=True).run(filaments[0])
    for name, layer in {"in.ome.tif": wanted.image, "in.std.ome.tif": wanted.std}.items():
        np.testing.assert_allclose(tifffile.imread(f"out/{name}"), layer, rtol=1e-4)
        pixels = ome_types.from_tiff(f"out/{name}").images[0].pixels
        assert (pixels.size_x, pixels.size_y, pixels.physical_size_x) == (256, 256, 0.0325)


def test_draws_are_saved_beside_their_mean(piddpm, save, filaments):
    piddpm("restore", save(filaments[0]), "-o", "out", "--samples", 2, "--steps", 4, "--save-draws")
    first, second, spread, mean = (
        tifffile.imread(f"out/in.{name}ome.tif") for name in ("draw1.", "draw2.", "spread.", "")
    )
    assert spread.mean() > 1
    np.testing.assert_allclose([mean, spread], [(first + second) / 2, np.abs(first - second) / 2], atol=0.01)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("emision: 520", "Use emission"),
        ("na: 1,4", "plain number"),
        ("na: 1.4\nNA: 1.2", "second time"),
        ("- 1.4", "lines such as"),
        ("na: [1.4", "not valid YAML"),
        ("pixel_um: 65", "micrometres"),
        ("na:", "plain number"),
    ],
)
def test_a_bad_optics_file_is_explained(refused, save, filaments, tmp_path, text, cause):
    (tmp_path / "scope.yaml").write_text(text)
    assert cause in refused("restore", save(filaments[0]), "-o", "out", "--optics", "scope.yaml")


def test_inspect_reports_what_is_known_and_missing(piddpm, save, rng):
    name = save(rng.poisson(80, (2, 40, 40)), "CYX", (GREEN, Channel(optics={"na": 1.4})), pixel_um=0.2)
    found = json.loads(piddpm("inspect", name, "--json").out)
    expected = {
        "axes": "CYX",
        "shape": [2, 40, 40],
        "pixel_um": 0.2,
        "z_step_um": None,
        "na": 1.4,
        "emission_nm": [520, None],
    }
    assert found | expected | {"missing": ["--emission"], "undersampled": True} == found
    assert "Undersampled" in piddpm("inspect", name).out


@pytest.mark.parametrize(
    "arguments",
    [
        "czi/Airyscan.czi",
        "czi/CellDivision_T3_Z5_CH2_X240_Y170.czi",
        "czi/CellDivision_T3_Z6_CH1_X300_Y200_DCV_ZSTD.czi",
        "czi/Fluorescence_RGB.czi",
        "czi/LSM880_AiryScan.czi",
        "czi/nuc_small.czi",
        "czi/xt-scan-lsm980.czi",
        "deltavision/toxo.dv",
        "imagej/xyz_calibrated_16bit__golgi_bfa.tif",
        "imagej/xyzc_16bit__dna_conf_wf.tif",
        "imagej/z_step_of_1um.tif --axes ZYX",
        "imagexpress/ZStep_1/Projection-Mix_E07_s1_w1E78EB128-BD0D-4D94-A6AD-3FF28BB1B105.tif",
        "lif/LeicaLASX_wavelength-sweep_example.lif",
        "lif/PR2729_frameOrderCombinedScanTypes.lif",
        "lsm/032113-18.lsm",
        "metamorph_nd/sample_3ch_2pos_mixed-z_w1Conf640_s1.tif",
        "micromanager/12_bit_pycromanager_mda_NDTiffStack.tif",
        "nd2/FRC_GaAsP_AU12.nd2",
        "nd2/example-multichannel.nd2",
        "nd2/example-timelapse.nd2",
        "ome_tiff/FOV7_HV110_P0500510000.ome.tiff",
        "ome_tiff/confocal_converted.ome.tif",
        "ome_tiff/multi-channel-z-series.ome.tif --axes CZYX",
        "ome_zarr/test_ngff_image_v04.ome.zarr",
        "ome_zarr/test_ngff_image_v05.ome.zarr",
        "png/LR_sr.png",
        "png/WideField_BPAE_raw_rgb_new1.png",
        "rgb_tiff/xy_rgb__cells.tif",
    ],
)
def test_a_real_file_of_each_format_keeps_each_channels_light_and_coarse_shapes(piddpm, data, arguments):
    name, *flags = arguments.split()
    done = piddpm("restore", data / "formats" / name, "-o", "out.ome.tif", *flags)
    assert done.status == 0, done.err
    ome_types.from_tiff("out.ome.tif", validate=True)
    with tifffile.TiffFile("out.ome.tif") as tiff:
        results = [series.asarray() for series in tiff.series]
    with open_image(data / "formats" / name) as scenes:
        for scene, result in zip(scenes, results, strict=True):
            assert result.shape == scene.pixels.shape and np.isfinite(result).all()
            pairs = zip(by_channel(scene, whole(scene)), by_channel(scene, result), strict=True)
            for before, after in pairs:
                assert after.mean() == pytest.approx(before.mean(), rel=0.01)
                assert name == RAMPS or np.std(coarse(after) - coarse(before)) <= 0.25 * before.std() + 1e-6
