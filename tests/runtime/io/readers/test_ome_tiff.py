import json
from typing import get_args

import numpy as np
import ome_types
import pytest
import tifffile

from piddpm_runtime.io.scene import Channel, Instrument, Scene
from piddpm_runtime.io.writers import ome_tiff


def xml(body, uuid="a"):
    return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{uuid}">{body}</OME>'


def image(inside="<TiffData/>", before="", z=1, c=1, t=1, more=""):
    sizes = f'SizeX="9" SizeY="8" SizeZ="{z}" SizeC="{c}" SizeT="{t}"'
    return f'<Image>{before}<Pixels DimensionOrder="XYZCT" Type="uint16" {sizes} {more}>{inside}</Pixels></Image>'


def in_file(name, channel=0):
    return f'<TiffData FirstC="{channel}" IFD="0"><UUID FileName="{name}.ome.tif">urn:uuid:{name}</UUID></TiffData>'


def write(path, pixels, description):
    tifffile.imwrite(path, pixels, description=description, metadata=None, photometric="minisblack")
    return path


def test_optics_come_from_the_objective_in_use_and_each_channel(tmp_path, counts, load):
    lenses = '<Instrument><Objective ID="0" LensNA="0.3"/><Objective ID="1" LensNA="1.4" Immersion="Oil"/></Instrument>'
    channels = (
        '<Channel Name="GFP" Color="16711935" AcquisitionMode="SpinningDiskConfocal" EmissionWavelength="0.52"'
        ' EmissionWavelengthUnit="um" ExcitationWavelength="488"/>'
        '<Channel AcquisitionMode="WideField" ContrastMethod="DIC" EmissionWavelength="0" Color="-1"/><TiffData/>'
    )
    steps = 'PhysicalSizeZ="200" PhysicalSizeZUnit="nm" TimeIncrement="50" TimeIncrementUnit="ms"'
    body = lenses + image(channels, '<ObjectiveSettings ID="1" RefractiveIndex="1.518"/>', 2, 2, 2, steps)
    [(scene, _)] = load(write(tmp_path / "a.ome.tif", counts(8, 8, 9), xml(body)))
    green, contrast = scene.channels
    assert (scene.axes, scene.z_step_um, scene.time_step_s) == ("TCZYX", 0.2, 0.05)
    assert (green.name, green.colour, green.instrument) == ("GFP", (0, 255, 0), "spinning disk")
    assert green.optics == {"na": 1.4, "immersion_index": 1.518, "emission_nm": 520, "excitation_nm": 488}
    assert (contrast.instrument, contrast.colour) == ("transmitted light", (255, 255, 255))
    assert "emission_nm" not in contrast.optics


def test_each_image_is_a_scene_at_full_resolution(tmp_path, counts, load):
    first, second = counts(32, 32), counts(2, 8, 9)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(first, subifds=1, metadata={"Name": "left"})
        writer.write(first[::2, ::2], subfiletype=1)
        writer.write(second, metadata={"Name": "right", "axes": "ZYX"})
    scenes = load(tmp_path / "a.ome.tif")
    assert [scene.name for scene, _ in scenes] == ["left", "right"]
    np.testing.assert_equal([pixels for _, pixels in scenes], [first, second])


@pytest.mark.parametrize("companion", [False, True])
def test_an_image_may_span_files_which_must_all_be_there(tmp_path, counts, load, refused, companion):
    body, channels = image(in_file("a") + in_file("b", 1), c=2), counts(2, 8, 9)
    if companion:
        (tmp_path / "set.companion.ome").write_text(xml(body, "set"))
        body = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:set"/>'
    paths = [write(tmp_path / f"{name}.ome.tif", channels[at], xml(body, name)) for at, name in enumerate("ab")]
    for path in paths:
        [(scene, pixels)] = load(path)
        assert scene.files == tuple(paths)
        np.testing.assert_array_equal(pixels, channels)
    paths[1].unlink()
    refused(paths[0], "b.ome.tif is missing")


def test_a_renamed_file_of_a_set_gives_only_its_own_position(tmp_path, counts, load):
    path = write(tmp_path / "renamed.tif", plane := counts(8, 9), xml(image(in_file("a")) + image(in_file("b"))))
    [(_, pixels)] = load(path)
    np.testing.assert_array_equal(pixels, plane)


@pytest.mark.parametrize(
    ("described", "cause"),
    [
        (image(z=5), "missing"),
        (image('<TiffData PlaneCount="5"/>', z=5), "missing"),
        (image('<TiffData PlaneCount="2"/>', z=2), "only 2 of its 3"),
        (image(z=2), "only 2 of its 3"),
        (image(z=10**9, t=10**9), "limit"),
        (image(z=10**9), "missing"),
    ],
)
def test_planes_are_neither_invented_nor_dropped(tmp_path, counts, refused, described, cause):
    refused(write(tmp_path / "a.ome.tif", counts(3, 8, 9), xml(described)), cause)


def test_a_spectrum_becomes_channels_and_lifetimes_are_refused(tmp_path, counts, load, refused):
    planes = counts(6, 8, 9)

    def folded(along):
        note = f'<XMLAnnotation ID="m"><Value><Modulo><ModuloAlongT {along}/></Modulo></Value></XMLAnnotation>'
        body = image(before='<AnnotationRef ID="m"/>', t=6) + f"<StructuredAnnotations>{note}</StructuredAnnotations>"
        return write(tmp_path / "a.ome.tif", planes, xml(body))

    [(scene, pixels)] = load(folded('Type="lambda" Unit="nm" Start="500" Step="20" End="540"'))
    assert scene.axes == "TCYX"
    np.testing.assert_array_equal(pixels, planes.reshape(2, 3, 8, 9))
    assert [channel.optics["emission_nm"] for channel in scene.channels] == [500, 520, 540]
    refused(folded('Type="lifetime" Start="0" End="2"'), "lifetime")


@pytest.mark.parametrize("command", ["restore", "simulate"])
def test_piddpms_own_record_is_read_back(tmp_path, counts, load, command):
    optics = {"pinhole_au": {"value": 0.7, "source": "flag"}, "sample_index": {"value": 1.4, "source": "flag"}}
    record = {"command": command, "channels": [{"optics": optics}], "input": "a & <b>.tif"}
    tifffile.imwrite(tmp_path / "a.ome.tif", counts(8, 9), metadata={"Description": json.dumps({"piddpm": record})})
    [(scene, _)] = load(tmp_path / "a.ome.tif")
    assert (scene.record, scene.deconvolved) == (record, command == "restore")
    assert scene.channels[0].optics == {"pinhole_au": 0.7, "sample_index": 1.4}


@pytest.mark.parametrize(
    ("attributes", "instrument", "pinhole"),
    [
        ('PinholeSize="95.5"', "confocal", None),
        ('PinholeSize="95.5" AcquisitionMode="Other"', "confocal", None),
        ('PinholeSize="600" ExcitationWavelength="920"', "two-photon", None),
        ('PinholeSize="0"', None, None),
        ('PinholeSize="1" AcquisitionMode="WideField"', "widefield", None),
        ('PinholeSize="95.5" ContrastMethod="DIC"', "transmitted light", None),
        ('PinholeSize="0.05" PinholeSizeUnit="mm" AcquisitionMode="SpinningDiskConfocal"', "spinning disk", 1.0246),
    ],
)
def test_a_pinhole_marks_a_confocal_and_a_disks_has_a_size(tmp_path, counts, load, attributes, instrument, pinhole):
    lens = '<Instrument><Objective ID="0" LensNA="1.3" NominalMagnification="100" Immersion="Multi"/></Instrument>'
    channel = f'<Channel EmissionWavelength="520" {attributes}/><TiffData/>'
    body = lens + image(channel, '<ObjectiveSettings ID="0" Medium="Glycerol"/>')
    [found] = load(write(tmp_path / "a.ome.tif", counts(8, 9), xml(body)))[0][0].channels
    assert (found.instrument, found.optics.get("pinhole_au")) == (
        instrument,
        pinhole and pytest.approx(pinhole, rel=1e-3),
    )
    assert found.optics["immersion_index"] == 1.46


@pytest.mark.parametrize("instrument", get_args(Instrument))
def test_a_written_instrument_comes_back_as_itself_or_as_unknown(tmp_path, counts, load, instrument):
    ome_tiff.write(tmp_path / "a.ome.tif", [Scene(counts(8, 9), "YX", (Channel(instrument=instrument),))])
    ome_types.from_tiff(tmp_path / "a.ome.tif", validate=True)
    has_no_word = instrument in ("Airyscan", "raw Airyscan", "aperture correlation", "other")
    assert load(tmp_path / "a.ome.tif")[0][0].channels[0].instrument == (None if has_no_word else instrument)
