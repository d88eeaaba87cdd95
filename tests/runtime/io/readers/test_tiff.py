import tracemalloc

import numpy as np
import pytest
import tifffile

from piddpm_runtime.io.readers import open_image

FLAVOURS = [
    {},
    {"compression": "packbits"},
    {"compression": "lzw", "predictor": True},
    {"compression": "zlib", "rowsperstrip": 7},
    {"bigtiff": True},
    {"byteorder": ">"},
    {"byteorder": ">", "compression": "zlib"},
    {"tile": (16, 32)},
    {"tile": (16, 16), "compression": "zstd"},
]
KINDS = [{}, {"metadata": None}, {"ome": True}, {"imagej": True}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cell.tif"


@pytest.mark.parametrize("ome", [False, True])
@pytest.mark.parametrize("flavour", FLAVOURS, ids=str)
def test_every_flavour_gives_the_same_planes_and_windows(path, counts, load, flavour, ome):
    tifffile.imwrite(path, stack := counts(5, 37, 45), ome=ome, **flavour)
    np.testing.assert_array_equal(load(path)[0][1], stack)
    with open_image(path) as (scene,):
        for key in [np.s_[-1, 5:33, 15:99], np.s_[2, -1:, :1], np.s_[0, ::-3, 4::2], np.s_[1, 3:3, :]]:
            np.testing.assert_array_equal(scene.pixels[key], stack[key], strict=True)


@pytest.mark.parametrize("flavour", [{"truncate": True}, {"volumetric": True, "tile": (2, 16, 16)}], ids=str)
def test_a_stack_may_lie_in_one_page(path, counts, load, flavour):
    tifffile.imwrite(path, stack := counts(5, 20, 21), **flavour)
    np.testing.assert_array_equal(load(path)[0][1], stack)


@pytest.mark.parametrize("kind", [{}, {"ome": True}, {"imagej": True}], ids=str)
@pytest.mark.parametrize("axes", ["TZCYX", "TYX", "CYX", "ZYX"])
def test_axes_are_kept(path, counts, load, axes, kind):
    image = counts(*[{"T": 2, "Z": 5, "C": 6, "Y": 8, "X": 9}[axis] for axis in axes])
    tifffile.imwrite(path, image, metadata={"axes": axes}, **kind)
    [(scene, pixels)] = load(path)
    assert scene.axes == axes
    np.testing.assert_array_equal(pixels, image)


def test_unlabelled_axes_are_q_and_those_of_length_one_vanish(path, counts, load):
    tifffile.imwrite(path, image := counts(2, 1, 5, 8, 9))
    [(scene, pixels)] = load(path)
    assert scene.axes == "QQYX"
    np.testing.assert_array_equal(pixels, image[:, 0])


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("samples", [3, 4])
def test_rgb_becomes_three_channels_without_alpha(path, counts, load, kind, samples):
    tifffile.imwrite(path, image := counts(8, 9, samples, dtype=np.uint8), photometric="rgb", **kind)
    [(scene, pixels)] = load(path)
    assert [channel.name for channel in scene.channels] == ["red", "green", "blue"]
    np.testing.assert_array_equal(pixels, np.moveaxis(image[..., :3], -1, 0))


@pytest.mark.parametrize("kind", [{}, {"ome": True}, {"compression": "zlib"}], ids=str)
def test_a_fourth_separate_sample_is_kept_since_it_is_often_a_slice(path, counts, load, kind):
    tifffile.imwrite(path, image := counts(4, 8, 9), photometric="rgb", planarconfig="separate", **kind)
    np.testing.assert_array_equal(load(path)[0][1], image)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"ome": True, "metadata": {"PhysicalSizeX": 108, "PhysicalSizeXUnit": "nm"}}, 0.108),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.108, "PhysicalSizeY": 0.108}}, 0.108),
        ({"imagej": True, "resolution": (1 / 0.108,) * 2, "metadata": {"unit": "um"}}, 0.108),
        ({"imagej": True, "resolution": (1 / 108,) * 2, "metadata": {"unit": "nm"}}, 0.108),
        ({"resolution": (1e4 / 0.108,) * 2, "resolutionunit": "centimeter"}, 0.108),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"resolution": (2400, 2400), "resolutionunit": "inch"}, None),
        ({"resolution": (1e4, 1e4), "resolutionunit": "centimeter"}, None),
        ({"resolution": (9, 9), "resolutionunit": "none"}, None),
        ({"imagej": True, "resolution": (2, 2), "metadata": {"unit": "pixel"}}, None),
        ({"ome": True, "metadata": {"PhysicalSizeX": 1, "PhysicalSizeY": 1}}, None),
    ],
)
def test_pixel_size_is_in_micrometres_or_unknown(path, counts, load, stated, expected):
    tifffile.imwrite(path, counts(8, 9), **stated)
    assert load(path)[0][0].pixel_um == pytest.approx(expected)


def test_oblong_pixels_are_refused(path, counts, refused):
    tifffile.imwrite(path, counts(8, 9), imagej=True, resolution=(10, 9), metadata={"unit": "um"})
    refused(path, "not square")


def test_every_series_is_a_scene_but_a_thumbnail_is_not(path, counts, load):
    with tifffile.TiffWriter(path) as writer:
        writer.write(large := counts(64, 64), metadata=None)
        writer.write(half := counts(32, 32), metadata=None)
        writer.write(counts(16, 16), metadata=None, subfiletype=1)
    np.testing.assert_equal([pixels for _, pixels in load(path)], [large, half])


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("kept", [0.001, 0.1, 0.5, 0.9])
def test_a_file_that_is_cut_short_is_refused(path, counts, refused, kind, compression, kept):
    tifffile.imwrite(path, counts(6, 32, 32), compression=compression, **kind)
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    refused(path)


def test_damaged_pixels_are_found_when_read_and_not_before(path, counts, refused):
    tifffile.imwrite(path, counts(64, 64), compression="zlib")
    content = path.read_bytes()
    path.write_bytes(content[:2000] + bytes(500) + content[2500:])
    with open_image(path):
        pass
    refused(path, "damaged")


@pytest.mark.parametrize(
    ("dtype", "stated", "cause"),
    [(np.complex64, {}, "complex"), (bool, {}, "mask"), (np.uint16, {"axes": "HYX"}, "lifetime")],
)
def test_what_is_not_an_intensity_image_is_refused(path, counts, refused, dtype, stated, cause):
    tifffile.imwrite(path, counts(5, 8, 8, dtype=dtype), metadata=stated)
    refused(path, cause)


def test_a_claim_beyond_the_limit_is_refused(path, counts, refused):
    tifffile.imwrite(path, counts(8, 9), metadata=None)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[tag].overwrite(2**20)
    refused(path, "limit")


def test_a_large_imagej_stack_with_one_page_is_read_a_plane_at_a_time(path, counts):
    tifffile.imwrite(path, stack := counts(100, 128, 128), imagej=True, truncate=True, metadata={"axes": "TYX"})
    with open_image(path) as (scene,):
        tracemalloc.start()
        same = all(np.array_equal(scene.pixels[at, :, :], stack[at]) for at in range(100))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert same and peak < stack.nbytes / 10


def test_imagej_gives_steps_colours_and_the_optics_of_the_channel_that_was_kept(path, counts, load):
    fields = {
        "Id": "ab",
        "Name": ["DAPI", "GFP"],
        "EmissionWavelength": [450, 520],
        "AcquisitionMode": ["WideField"] * 2,
    }
    lines = [f"Information|Image|Channel|{key} #{at + 1} = {pair[at]}" for key, pair in fields.items() for at in (0, 1)]
    lines += ["Information|Instrument|Objective|LensNA = 1.2", "Information|Instrument|Objective|Immersion = Water"]
    green = np.outer([0, 1, 0], np.arange(256)).astype(np.uint8)
    stated = {"axes": "TZYX", "unit": "um", "spacing": -0.3, "finterval": 2, "tunit": "min", "LUTs": [green]}
    stated |= {"Info": "\n".join(lines), "Labels": ["c:2/2"] * 10}
    tifffile.imwrite(path, counts(2, 5, 8, 9), imagej=True, metadata=stated)
    [(scene, _)] = load(path)
    [channel] = scene.channels
    assert (scene.z_step_um, scene.time_step_s) == (0.3, 120)
    assert (channel.name, channel.colour, channel.instrument) == ("GFP", (0, 255, 0), "widefield")
    assert channel.optics == {"na": 1.2, "immersion_index": 1.333, "emission_nm": 520}


def test_imagej_info_from_a_czi_gives_its_modes_and_medium(tmp_path, counts, load):
    lines = {
        "Image|Channel|Id": ["Channel:0", "Channel:1"],
        "Image|Channel|AcquisitionMode": ["LaserScanningConfocalMicroscopy", "LatticeLightsheet"],
        "Image|Channel|ContrastMethod": ["MultiPhotonFluorescence", "Fluorescence"],
        "Image|Medium": ["Glycerol"],
        "Instrument|Objective|Name": ["LCI Plan-Neofluar 25x/0.8 Imm Korr"],
    }
    info = "\n".join(f"Information|{key} #{at} = {text}" for key in lines for at, text in enumerate(lines[key], 1))
    tifffile.imwrite(tmp_path / "a.tif", counts(2, 8, 9), imagej=True, metadata={"axes": "CYX", "Info": info})
    [(scene, _)] = load(tmp_path / "a.tif")
    assert [channel.instrument for channel in scene.channels] == ["two-photon", "light sheet"]
    assert scene.channels[0].optics == {"na": 0.8, "immersion_index": 1.46}
