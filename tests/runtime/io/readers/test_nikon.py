import pytest
from nd2 import structures

from piddpm_runtime.io.readers import nikon

AIRY_UM = 1.22 * 0.52 / 1.4
CONFOCAL = "  CSU-W1, Shutter(CSU): Open\r\n  CSU-W1, Observation Mode: Confocal\r\n"


def described(flag="camera", emission=520, excitation=488, **stated):
    """nd2 cannot write a file, so this is what it reads from one."""
    lens = {"objectiveMagnification": 60, "objectiveNumericalAperture": 1.4} | stated
    channel = structures.ChannelMeta("GFP", 0, structures.Color(0, 255, 0), emission, excitation)
    return structures.Channel(channel, None, structures.Microscope(modalityFlags=["fluorescence", flag], **lens), None)


@pytest.mark.parametrize(
    ("channel", "text", "in_sample_um"),
    [
        (described("spinningDiskConfocal", pinholeDiameterUm=50), "", 50 / 60),
        (described("spinningDiskConfocal", pinholeDiameterUm=50, zoomMagnification=1.5), "", 50 / 90),
        (described("spinningDiskConfocal"), "CSU-W1, Disk Position: 25 µm", 25 / 60),
        (described(), CONFOCAL + "CSU-W1, Disk Position: 50 µm", 50 / 60),
        (described("sora", pinholeDiameterUm=50), "CSU-W1 SoRa Magnification:\r\n   Port 1: On  (2.8x)", 50 / 168),
    ],
)
def test_a_disks_pinhole_is_taken_back_to_the_sample(channel, text, in_sample_um):
    [found] = nikon.channels([channel], text, False)
    assert found.instrument == "spinning disk"
    assert found.optics["pinhole_au"] == pytest.approx(in_sample_um / AIRY_UM)


def test_each_channel_takes_its_mode_from_its_own_part_of_the_text():
    parts = [
        (CONFOCAL, "spinning disk"),
        ("  CSU-W1, Observation Mode: Widefield\r\n  CSU-W1, Disk Position: 50 µm\r\n", "widefield"),
        ("  CSU-W1 Observation Mode:\r\n     Port 1: On \r\n", "spinning disk"),
        ("  CSU-W1 Observation Mode:\r\n     Port 2: On \r\n", "widefield"),
        ("  CSU-X1, Shutter(CSU): Open\r\n", None),
        ("  Zoom: 1.00x\r\n", "widefield"),
    ]
    text = "".join(f"Plane #{number}:\r\n{part}" for number, (part, _) in enumerate(parts, 1))
    found = nikon.channels([described()] * len(parts), "Metadata:\r\n" + text, False)
    assert [channel.instrument for channel in found] == [instrument for _, instrument in parts]
    assert not any("pinhole_au" in channel.optics for channel in found)


def test_a_lamp_seen_through_the_disk_is_still_transmitted_light():
    found = nikon.channels([described(emission=None), described()], CONFOCAL, False)
    assert [channel.instrument for channel in found] == ["transmitted light", "spinning disk"]


@pytest.mark.parametrize(
    ("channel", "instrument"),
    [
        (described("TIRF"), "TIRF"),
        (described("laserScanConfocal"), "confocal"),
        (described("laserScanConfocal", excitation=920), "two-photon"),
        (described("sweptFieldConfocalSlit"), "slit confocal"),
        (described("dsdConfocal"), "aperture correlation"),
        (described("VCS"), "structured illumination"),
    ],
)
def test_a_flag_beats_a_disk_elsewhere_on_the_stand(channel, instrument):
    assert nikon.channels([channel], CONFOCAL, False)[0].instrument == instrument
