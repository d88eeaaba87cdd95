import struct

import numpy as np
import pytest


def write_lif(path, series, settings=""):
    """Each series is named "cell" and is a ZCYX array of 16 bits."""
    elements, blocks = "", b""
    for number, image in enumerate(series):
        channels = "".join(
            f'<ChannelDescription DataType="0" Resolution="12" LUTName="Green" BytesInc="{c * image.strides[1]}"/>'
            for c in range(image.shape[1])
        )
        axes = "".join(
            f'<DimensionDescription DimID="{key}" NumberOfElements="{image.shape[at]}" Unit="m" '
            f'Length="{step * (image.shape[at] - 1)}" BytesInc="{image.strides[at]}"/>'
            for key, at, step in [(1, 3, 108e-9), (2, 2, 108e-9), (3, 0, -3e-7)]
        )
        layout = f"<ImageDescription><Channels>{channels}</Channels><Dimensions>{axes}</Dimensions></ImageDescription>"
        memory = f'<Memory Size="{image.nbytes}" MemoryBlockID="{number}"/>'
        elements += f'<Element Name="cell"><Data><Image>{layout}{settings}</Image></Data>{memory}</Element>'
        blocks += struct.pack("<IIBQBI", 0x70, 16, 0x2A, image.nbytes, 0x2A, 1) + str(number).encode("utf-16-le")
        blocks += image.tobytes()
    project = f'<Element Name="project"><Children>{elements}</Children></Element>'
    xml = f'<LMSDataContainerHeader Version="2">{project}</LMSDataContainerHeader>'.encode("utf-16-le")
    path.write_bytes(struct.pack("<IIBI", 0x70, len(xml) + 5, 0x2A, len(xml) // 2) + xml + blocks)
    return path


def test_series_that_share_a_name_are_all_read(tmp_path, counts, load):
    series = [counts(3, 2, 8, 9), counts(2, 3, 5, 6)]
    for (scene, pixels), image in zip(load(write_lif(tmp_path / "a.lif", series)), series, strict=True):
        assert (scene.axes, scene.pixel_um, scene.z_step_um) == ("ZCYX", 0.108, 0.3)
        np.testing.assert_array_equal(pixels, image)


def test_sequential_scans_give_each_channel_its_band_and_laser(tmp_path, counts, load):
    def scan(laser, low, more=""):
        return (
            f'<ATLConfocalSettingDefinition><Spectro><MultiBand Channel="1" LeftWorld="{low}" RightWorld="{low + 40}"/>'
            f'</Spectro><LaserLineSetting LaserLine="{laser}" IntensityDev="2"/><LaserLineSetting LaserLine="495"'
            f' IntensityDev="0"/><Detector Channel="1" IsActive="1"/>{more}</ATLConfocalSettingDefinition>'
        )

    scans = scan(488, 500) + scan(561, 580, '<Detector Channel="100" ScanType="TLD" IsActive="1"/>')
    settings = '<ATLConfocalSettingDefinition NumericalAperture="1.4" PinholeAiry="0.8"/>'
    settings += f"<LDM_Block_Sequential_List>{scans}</LDM_Block_Sequential_List>"
    [(scene, _)] = load(write_lif(tmp_path / "a.lif", [counts(1, 3, 8, 9)], settings))
    assert [channel.instrument for channel in scene.channels] == ["confocal", "confocal", "transmitted light"]
    for channel, emission, laser in zip(scene.channels, (520, 600), (488, 561), strict=False):
        expected = {"na": 1.4, "pinhole_au": 0.8 * 580 / emission, "emission_nm": emission, "excitation_nm": laser}
        assert channel.optics == pytest.approx(expected)


def test_a_depth_scan_is_refused(tmp_path, counts, refused):
    refused(write_lif(tmp_path / "a.lif", [counts(5, 1, 1, 9)]), "depth scan")


@pytest.fixture
def described(tmp_path, counts, load):
    """The channels of a file with these settings."""
    return lambda settings, count=1: (
        load(write_lif(tmp_path / "a.lif", [counts(1, count, 8, 9)], settings))[0][0].channels
    )


def one_band(attributes):
    band = '<Spectro><MultiBand Channel="1" LeftWorld="430" RightWorld="470"/></Spectro>'
    detector = '<Detector Channel="1" IsActive="1"/>'
    return f"<ATLConfocalSettingDefinition {attributes}>{band}{detector}</ATLConfocalSettingDefinition>"


def records(scan, parts=()):
    """LAS AF's settings. A part is a ClassName, an ObjectName, an Attribute, Data and a Variant."""
    rows = [f'<ScannerSettingRecord Identifier="{name}" Variant="{value}"/>' for name, value in scan.items()]
    row = '<FilterSettingRecord ClassName="{}" ObjectName="{}" Attribute="{}" Data="{}" Variant="{}"/>'
    parts = [("CTurret", "DM6000 Turret", "Objective", 0, "HCX PL APO CS  63.0x1.30 GLYC 37°C UV"), *parts]
    return "".join([*rows, *(row.format(*part) for part in parts)])


def test_airy_units_refer_to_the_wavelength_that_the_file_names(described):
    [channel] = described(one_band('PinholeAiry="1" EmissionWavelengthForPinholeAiryCalculation="540"'))
    assert channel.optics["pinhole_au"] == pytest.approx(540 / 450)


@pytest.mark.parametrize(
    ("attributes", "index", "likely"),
    [
        ('Immersion="GLYC"', 1.46, None),
        ('ObjectiveName="HC PL APO CS2 63x/1.30 GLYC " RefractionIndex="1"', 1.46, None),
        ('Immersion="IMM" RefractionIndex="1.451"', 1.451, None),
        ('Immersion="IMM" NumericalAperture="0.75"', None, 1.333),
    ],
)
def test_glycerol_and_multi_immersion_are_neither_oil_nor_air(described, attributes, index, likely):
    [channel] = described(one_band(attributes))
    assert (channel.optics.get("immersion_index"), channel.optics.get("likely_immersion_index")) == (index, likely)


def test_las_af_records_give_each_detector_its_band_laser_and_pinhole(described):
    states = {"PMT 1": "Active", "PMT 2": "Inactive", "HyD 3": "Active", "PMT Trans": "Active"}
    edges = [(1, 0, 500), (1, 1, 540), (2, 0, 545), (2, 1, 555), (3, 0, 580), (3, 1, 660)]
    parts = [
        *(("CDetectionUnit", name, "State", 0, state) for name, state in states.items()),
        *(("CSpectrophotometerUnit", f"SP Mirror Channel {at}", "Wavelength", side, nm) for at, side, nm in edges),
        ("CSpectrophotometerUnit", "SP Mirror Channel 1", "Stain", 0, "Leica/EGFP"),
        *(("CAotf", "Visible AOTF", "Intensity", nm, power) for nm, power in [(488, 9), (496, 0), (561, 20)]),
        ("CAotf", "AOBS", "Intensity", 496, 100),
    ]
    green, red, lamp = described(records({"SystemType": "TCS SP5", "dblPinholeAiry": 0.9}, parts), 3)
    assert (green.name, red.name, lamp.instrument) == ("EGFP", "HyD 3", "transmitted light")
    for channel, emission, laser in [(green, 520, 488), (red, 620, 561)]:
        expected = {"emission_nm": emission, "excitation_nm": laser, "pinhole_au": 0.9 * 580 / emission}
        assert channel.instrument == "confocal"
        assert channel.optics == pytest.approx(expected | {"na": 1.3, "immersion_index": 1.46})


@pytest.mark.parametrize(
    ("scan", "instrument", "pinhole"),
    [
        ({"dblPinholeAiry": 1.5}, "confocal", 1.5),
        ({"SystemType": "TCS SP5", "dblPinhole": 93.368e-6}, "confocal", 0.9076),  # As LAS X gives for this lens.
        ({"SystemType": "TCS SPE", "dblPinhole": 93.368e-6}, "confocal", None),
        ({"SystemType": "TCS SP5", "bUseSTED1Light": 1}, "STED", None),
        ({"SystemType": "TCS SP5", "bUseMPShutter": 1}, "two-photon", None),
        ({"CameraName": "DFC360FX"}, "widefield", None),
        ({"dblZoom": 1}, None, None),
    ],
)
def test_las_af_records_give_the_instrument(described, scan, instrument, pinhole):
    parts = [("CDetectionUnit", "PMT NDD1", "State", 0, "Active"), ("CLaser", "Laser (MP, MP)", "Wavelength", 0, 900)]
    [channel] = described(records(scan, parts))
    assert (channel.instrument, channel.optics.get("pinhole_au")) == (
        instrument,
        pinhole and pytest.approx(pinhole, rel=1e-3),
    )


def test_a_sequential_las_af_scan_has_its_own_pinhole_and_the_recorded_objective(described):
    scan = one_band('ObjectiveName="Dummy" NumericalAperture="0.5" Pinhole="2e-4"')
    recorded = records({"dblPinhole": 1e-4, "dblPinholeAiry": 0.9})
    [channel] = described(f"{recorded}<LDM_Block_Sequential_List>{scan}</LDM_Block_Sequential_List>")
    expected = {"na": 1.3, "immersion_index": 1.46, "emission_nm": 450, "pinhole_au": 1.8 * 580 / 450}
    assert channel.optics == pytest.approx(expected)
