"""The channels of a Leica image, from the hardware settings that are attached to it."""

from dataclasses import replace
from xml.etree.ElementTree import Element

from piddpm_runtime.io.readers import values
from piddpm_runtime.io.readers.stored import RGB
from piddpm_runtime.io.scene import Channel, Instrument

LOOK_UP_TABLES = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "cyan": (0, 255, 255),
    "magenta": (255, 0, 255),
    "yellow": (255, 255, 0),
    "gray": (255, 255, 255),
}


def colour_order(sample: Element) -> int:
    """0 for a grey channel, and 1, 2 and 3 for the red, green and blue of a colour camera."""
    return int(sample.get("ChannelTag", 0))


def channels(image: Element, samples: list[Element]) -> list[Channel]:
    """One for each ChannelDescription. If the settings list other detectors than these, only the objective is used."""
    scanner, camera = image.find(".//ATLConfocalSettingDefinition"), image.find(".//ATLCameraSettingDefinition")
    # LAS AF, before LAS X, kept its settings as a list of records.
    stated = {record.get("Attribute"): record.get("Variant") for record in image.iter("FilterSettingRecord")}
    for settings in (camera, scanner):
        stated.update({} if settings is None else settings.items())
    objective = values.optics(na=stated.get("NumericalAperture"), immersion_index=stated.get("RefractionIndex"))
    if scanner is not None:
        scans = image.findall(".//LDM_Block_Sequential_List/ATLConfocalSettingDefinition") or [scanner]
        found = [channel for scan in scans for channel in _detectors(scan, scanner)]
        unknown = _scanned(scanner, scanner)
    else:
        found = [] if camera is None else [_exposure(setting) for setting in camera.iter("WideFieldChannelInfo")]
        unknown = Channel()
    if len(found) != len(samples):
        found = [unknown] * len(samples)
    described = []
    for channel, sample in zip(found, samples, strict=True):
        table = LOOK_UP_TABLES.get(sample.get("LUTName", "").lower())
        shown = RGB[colour_order(sample) - 1] if colour_order(sample) else Channel(channel.name, table)
        described.append(replace(shown, instrument=channel.instrument, optics=objective | channel.optics))
    return described


def _scanned(scan: Element, scanner: Element) -> Channel:
    """What the detectors of one sequential scan share. It lists only what may differ from the scanner's settings."""
    stated = scanner.attrib | scan.attrib
    instrument: Instrument = "STED" if stated.get("IsSTEDActive") == "1" else "confocal"
    return Channel(instrument=instrument, optics=values.optics(pinhole_au=stated.get("PinholeAiry")))


def _detectors(scan: Element, scanner: Element) -> list[Channel]:
    shared = _scanned(scan, scanner)
    bands = {band.get("Channel"): band for owner in (scanner, scan) for band in owner.iterfind("Spectro/MultiBand")}
    lit = [line for line in scan.iter("LaserLineSetting") if values.positive(line.get("IntensityDev"))]
    lines = [nm for line in lit if (nm := values.positive(line.get("LaserLine")))]
    found = []
    for detector in scan.iterfind(".//Detector[@IsActive='1']"):
        band = bands.get(detector.get("Channel"))
        if detector.get("ScanType") == "TLD":
            found.append(Channel(detector.get("Name"), instrument="transmitted light"))
        elif band is None:
            found.append(replace(shared, name=detector.get("Name")))
        else:
            low, high = float(band.get("LeftWorld", 0)), float(band.get("RightWorld", 0))
            # Of several lines, a dye is taken to be excited by the nearest one below its band.
            laser = max((nm for nm in lines if nm < low), default=values.agreed(lines))
            optics = shared.optics | values.optics(emission_nm=(low + high) / 2, excitation_nm=laser)
            name = band.get("DyeName", "").removeprefix("Leica/") or detector.get("Name")
            two_photon = values.is_two_photon(laser, high)
            found.append(Channel(name, None, "two-photon" if two_photon else shared.instrument, optics))
    return found


def _exposure(setting: Element) -> Channel:
    if setting.get("ContrastingMethodName", "").startswith("TL"):
        return Channel(setting.get("UserDefName"), instrument="transmitted light")
    optics = values.optics(emission_nm=setting.get("EmissionWavelength"))
    return Channel(setting.get("UserDefName") or setting.get("FluoCubeName"), None, "widefield", optics)
