import struct

import numpy as np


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
    assert scene.channels[0].optics == {"na": 1.4, "pinhole_au": 0.8, "emission_nm": 520, "excitation_nm": 488}
    assert scene.channels[1].optics == {"na": 1.4, "pinhole_au": 0.8, "emission_nm": 600, "excitation_nm": 561}


def test_a_depth_scan_is_refused(tmp_path, counts, refused):
    refused(write_lif(tmp_path / "a.lif", [counts(5, 1, 1, 9)]), "depth scan")
