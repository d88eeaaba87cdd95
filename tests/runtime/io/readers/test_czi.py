import numpy as np
import pytest

from piddpm_runtime.io.optics import stated_optics

czi = pytest.importorskip("pylibCZIrw.czi")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Zelle µ.czi"


@pytest.mark.parametrize("compression", [None, "zstd1:"])
def test_scenes_axes_and_scale_are_kept(path, counts, load, compression):
    images = counts(2, 2, 3, 2, 8, 9)
    with czi.create_czi(str(path), compression_options=compression) as file:
        for s, t, z, c in np.ndindex(images.shape[:4]):
            file.write(images[s, t, z, c], (4 * s, -5), {"T": t, "Z": z, "C": c}, scene=s)
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, scale_x=108e-9, scale_y=108e-9, scale_z=3e-7)
    for (scene, pixels), image in zip(load(path), images, strict=True):
        assert (scene.axes, scene.pixel_um, scene.z_step_um) == ("TZCYX", 0.108, 0.3)
        assert [channel.name for channel in scene.channels] == ["DAPI", "GFP"]
        np.testing.assert_array_equal(pixels, image)


def test_colour_is_reordered_from_bgr(path, counts, load):
    with czi.create_czi(str(path)) as file:
        file.write(bgr := counts(8, 9, 3))
    np.testing.assert_array_equal(load(path)[0][1], np.moveaxis(bgr, -1, 0)[::-1])


@pytest.mark.parametrize(("second", "spans"), [(9, [(0, 18)]), (7, [(0, 9), (7, 16)]), (11, [(0, 9), (11, 20)])])
def test_tiles_are_scenes_unless_they_fit_together_exactly(path, counts, load, second, spans):
    field = counts(8, 20)
    with czi.create_czi(str(path)) as file:
        for x in (0, second):
            file.write(field[:, x : x + 9].copy(), (x, 0))
    np.testing.assert_equal([pixels for _, pixels in load(path)], [field[:, start:stop] for start, stop in spans])


def test_channels_of_different_types_are_separate_scenes(path, counts, load):
    with czi.create_czi(str(path)) as file:
        file.write(first := counts(8, 9), plane={"C": 0})
        file.write(second := counts(8, 9, dtype=np.uint8), plane={"C": 1})
    for (_, pixels), image in zip(load(path), (first, second), strict=True):
        np.testing.assert_array_equal(pixels, image, strict=True)


def test_a_missing_plane_is_refused(path, counts, refused):
    with czi.create_czi(str(path)) as file:
        for t, z in [(0, 0), (0, 1), (1, 0)]:
            file.write(counts(8, 9), plane={"T": t, "Z": z})
    refused(path, "missing")


@pytest.fixture
def described(path, counts, load):
    """The scene of a file whose channel has these elements. The library writes no optics, so its XML is replaced."""

    def described(immersion="Oil", **fields):
        with czi.create_czi(str(path)) as file:
            file.write(counts(8, 9))
            file.write_metadata(document_name="padding" * 200)
        channel = "".join(f"<{name}>{text}</{name}>" for name, text in ({"EmissionWavelength": 520} | fields).items())
        lens = f"<LensNA>1.3</LensNA><NominalMagnification>63</NominalMagnification><Immersion>{immersion}</Immersion>"
        xml = (
            f"<ImageDocument><Metadata><Information><Image><Dimensions><Channels><Channel>{channel}</Channel>"
            f"</Channels></Dimensions></Image><Instrument><Objectives><Objective>{lens}</Objective></Objectives>"
            "</Instrument></Information></Metadata>"
        )
        content = path.read_bytes()
        start, end = content.index(b"<ImageDocument"), content.index(b"</ImageDocument>")
        path.write_bytes(content[:start] + xml.encode().ljust(end - start) + content[end:])
        return load(path)[0][0]

    return described


MODES = {
    "widefield": "WideField",
    "confocal": "LaserScanningConfocalMicroscopy",
    "spinning disk": "SpinningDiskConfocal",
    "slit confocal": "SlitScanConfocal",
    "aperture correlation": "ApertureCorrelation",
    "two-photon": "MultiPhotonMicroscopy SecondHarmonicGenerationImaging",
    "structured illumination": "StructuredIllumination",
    "single molecule": "SingleMoleculeImaging PALM STORM",
    "TIRF": "TotalInternalReflection TIRF",
    "STED": "STED",
    "light sheet": "SPIM LatticeLightsheet",
    "other": "NearFieldScanningOpticalMicroscopy SEM FIB FIB-SEM NotInventedYet",
    None: "FluorescenceLifetime SpectralImaging FluorescenceCorrelationSpectroscopy FSM LCM Other",
}


@pytest.mark.parametrize(("mode", "instrument"), [(mode, kind) for kind in MODES for mode in MODES[kind].split()])
def test_each_acquisition_mode_is_modelled_announced_or_left_unknown(described, mode, instrument):
    scene = described(AcquisitionMode=mode, ContrastMethod="Fluorescence", PinholeSizeAiry=1)
    assert scene.channels[0].instrument == instrument
    assert stated_optics(scene, {})[0].notes or instrument in ("widefield", "confocal", None)


@pytest.mark.parametrize(
    ("fields", "instrument"),
    [
        ({"ContrastMethod": "MultiPhotonFluorescence"}, "two-photon"),
        ({"ContrastMethod": "MultiPhotonFluorescence", "IlluminationType": "Transmitted"}, "two-photon"),
        ({"IlluminationType": "NonLinear"}, "two-photon"),
        ({"ExcitationWavelength": 920}, "two-photon"),
        ({"ExcitationWavelength": 1200}, "two-photon"),
        ({"ExcitationWavelength": 730, "EmissionWavelength": 780}, "confocal"),
        ({"AcquisitionMode": "SPIM", "IlluminationType": "NonLinear"}, "light sheet"),
        ({"AcquisitionMode": "SpectralImaging", "PinholeSizeAiry": 1.3}, "confocal"),
        ({"AcquisitionMode": "WideField", "ChannelType": "SimHR"}, "structured illumination"),
        ({"AcquisitionMode": "StructuredIllumination", "ChannelType": "SimWidefield"}, "widefield"),
        ({"AcquisitionMode": "TIRF", "ChannelType": "PalHR"}, "single molecule"),
        ({"ChannelType": "AiryScanSum"}, "raw Airyscan"),
    ],
)
def test_other_fields_refine_the_mode(described, fields, instrument):
    scene = described(**{"AcquisitionMode": "LaserScanningConfocalMicroscopy"} | fields)
    assert scene.channels[0].instrument == instrument


@pytest.mark.parametrize(
    ("fields", "pinhole"),
    [({}, None), ({"PinholeSizeAiry": 1.7}, 1.7), ({"PinholeSize": 50}, 50 / 63 / (1.22 * 0.52 / 1.3))],
)
def test_a_disks_pinhole_is_read_but_not_a_cameras_placeholder(described, fields, pinhole):
    scene = described("Glycerol", **{"AcquisitionMode": "SpinningDiskConfocal", "PinholeSizeAiry": 1} | fields)
    assert scene.channels[0].optics.get("pinhole_au") == pytest.approx(pinhole)
    assert scene.channels[0].optics["immersion_index"] == 1.46
