import csv

import numpy as np
import pytest

from piddpm_runtime.io.readers import open_image

# Of the first scene: axes, pixel size, z step, NA and emissions.
FORMATS = {
    "czi/Airyscan.czi": ("TCYX", 0.04393, None, 1.4, [578.6, 522.5]),
    "czi/CellDivision_T3_Z5_CH2_X240_Y170.czi": ("TZCYX", 0.09058, 0.32, 1.2, [568, 517]),
    "czi/CellDivision_T3_Z6_CH1_X300_Y200_DCV_ZSTD.czi": ("TZYX", 0.09058, 0.32, 1.2, [568]),
    "czi/Fluorescence_RGB.czi": ("CYX", None, None, None, [None] * 3),
    "czi/LSM880_AiryScan.czi": ("CYX", 0.0353, None, 1.4, [653.6, 578.6, 515.5, 450] * 2),
    "czi/nuc_small.czi": ("YX", 0.4572, None, 0.95, [603]),
    "deltavision/toxo.dv": ("CZYX", 0.13262, 0.3, 1.35, [525, 632]),
    "imagej/xyz_calibrated_16bit__golgi_bfa.tif": ("ZYX", 0.3514, 0.3876, 1.4, [522.5]),
    "imagej/xyzc_16bit__dna_conf_wf.tif": ("ZCYX", 0.5119, 0.4994, 1.2, [454.8, None]),
    "lif/LeicaLASX_wavelength-sweep_example.lif": ("CYX", 0.1048, None, 1.3, list(range(555, 750, 10))),
    "lif/PR2729_frameOrderCombinedScanTypes.lif": ("TZCYX", 3.9683, 6.2276, 0.22, [537.5, 642.5]),
    "lsm/032113-18.lsm": ("CYX", 1.0378, None, 0.8, [497.5, 623, None]),
    "micromanager/12_bit_pycromanager_mda_NDTiffStack.tif": ("TCYX", None, None, None, [None] * 2),
    "nd2/FRC_GaAsP_AU12.nd2": ("YX", 0.0518, None, 1.45, [525]),
    "nd2/example-multichannel.nd2": ("CYX", 0.3234, None, 0.75, [None, 450, 512, 595]),
    "nd2/example-timelapse.nd2": ("TYX", 0.325, None, 0.95, [512]),
    "ome_tiff/FOV7_HV110_P0500510000.ome.tiff": ("YX", None, None, None, [None]),
    "ome_tiff/multi-channel-z-series.ome.tif": ("CZYX", None, None, None, [None] * 3),
    "ome_zarr/test_ngff_image_v04.ome.zarr": ("CYX", None, None, None, [None] * 2),
    "ome_zarr/test_ngff_image_v05.ome.zarr": ("CYX", None, None, None, [None] * 2),
    "png/LR_sr.png": ("YX", None, None, None, [None]),
    "png/WideField_BPAE_raw_rgb_new1.png": ("CYX", None, None, None, [None] * 3),
    "rgb_tiff/xy_rgb__cells.tif": ("CYX", None, None, None, [None] * 3),
}


def close_to(number, tolerance=1e-3):
    return number and pytest.approx(number, rel=tolerance)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_its_axes_and_optics(data, load, name):
    scene = load(data / "formats" / name)[0][0]
    axes, *numbers, emissions = FORMATS[name]
    found = [scene.pixel_um, scene.z_step_um, scene.channels[0].optics.get("na")]
    assert scene.axes == axes
    assert found == [close_to(number) for number in numbers]
    assert [channel.optics.get("emission_nm") for channel in scene.channels] == [close_to(nm) for nm in emissions]


@pytest.mark.parametrize(
    ("name", "instrument", "pinhole", "deconvolved"),
    [
        ("czi/Airyscan.czi", "Airyscan", 2.83, False),
        ("czi/LSM880_AiryScan.czi", "raw Airyscan", 4.08, False),
        ("czi/CellDivision_T3_Z6_CH1_X300_Y200_DCV_ZSTD.czi", "widefield", None, True),
        ("deltavision/toxo.dv", None, None, True),
        ("imagej/xyzc_16bit__dna_conf_wf.tif", "confocal", 1.24, False),
        ("lif/PR2729_frameOrderCombinedScanTypes.lif", "confocal", 0.69 * 580 / 537.5, False),
        ("nd2/example-timelapse.nd2", "spinning disk", 50 / 40 / (1.22 * 0.512 / 0.95), False),
        ("nd2/FRC_GaAsP_AU12.nd2", "confocal", 1.2, False),
    ],
)
def test_instrument_pinhole_and_history(data, name, instrument, pinhole, deconvolved):
    with open_image(data / "formats" / name) as (scene, *_):
        assert (scene.channels[0].instrument, scene.deconvolved) == (instrument, deconvolved)
        assert scene.channels[0].optics.get("pinhole_au") == close_to(pinhole, 0.03)


@pytest.mark.parametrize("name", [name for name in FORMATS if "zarr" not in name])
def test_a_copy_that_stopped_early_is_refused(data, tmp_path, refused, name):
    content = (data / "formats" / name).read_bytes()
    path = tmp_path / name.split("/")[1]
    path.write_bytes(content[: len(content) // 4])
    refused(path)


def test_pixels_are_those_that_each_library_reads_whole(data, load):
    import liffile
    import mrc
    import nd2
    import tifffile

    readers = {"nd2": nd2.imread, "lsm": tifffile.imread, "imagej": tifffile.imread}
    readers["deltavision"] = lambda path: mrc.imread(path)[..., ::-1, :]
    for name in FORMATS:
        if read := readers.get(name.split("/")[0]):
            np.testing.assert_array_equal(load(data / "formats" / name)[0][1], read(str(data / "formats" / name)))
    mosaic = data / "formats/lif/PR2729_frameOrderCombinedScanTypes.lif"
    np.testing.assert_array_equal(np.stack([pixels for _, pixels in load(mosaic)], 1), liffile.imread(mosaic))


def test_the_sum_of_airyscan_elements_is_sixteen_times_zens_own_preview(data, load):
    [(_, pixels)] = load(data / "formats/czi/LSM880_AiryScan.czi")
    assert np.abs(pixels[:4] / 16 - pixels[4:]).max() <= 1


@pytest.mark.parametrize("suite", ["2d", "3d", "flawed", "lowlight", "pairs", "real", "repeats", "thick", "time"])
def test_a_benchmark_suite_gives_the_optics_that_it_states_and_no_others(data, suite):
    with (data / "benchmark/cases.csv").open() as table:
        cases = [case for case in csv.DictReader(table) if case["suite"] == suite]
    assert cases
    for case in cases:
        with open_image(data / "benchmark" / suite / "input" / f"{case['name']}.ome.tif") as (scene,):
            found = scene.channels[0].optics | {"pixel_um": scene.pixel_um, "z_step_um": scene.z_step_um}
        assert scene.channels[0].instrument == (case["modality"] or None)
        for name in ("na", "immersion_index", "emission_nm", "excitation_nm", "pixel_um", "z_step_um"):
            assert found.get(name) == (float(case[name]) if case[name] else None)


def test_an_nd2_camera_channel_without_a_filter_is_transmitted_light(data):
    with open_image(data / "formats" / "nd2" / "example-multichannel.nd2") as (scene,):
        assert [channel.instrument for channel in scene.channels] == ["transmitted light", *["spinning disk"] * 3]


def test_a_leica_sweep_has_one_pinhole_at_every_wavelength(data):
    with open_image(data / "formats/lif/LeicaLASX_wavelength-sweep_example.lif") as (scene, *_):
        at_580 = [channel.optics["pinhole_au"] * channel.optics["emission_nm"] / 580 for channel in scene.channels]
    assert at_580 == [close_to(0.9076)] * 20
