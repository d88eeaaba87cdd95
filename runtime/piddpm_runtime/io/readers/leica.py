"""The channels of a Leica image, from the hardware settings that are attached to it."""

from dataclasses import replace
from xml.etree.ElementTree import Element

from piddpm_runtime.io.readers import instruments, las_af, objectives, values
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
    scanner, camera = _scanner(image), image.find(".//ATLCameraSettingDefinition")
    stated: dict[str, str] = {}
    for settings in (camera, scanner):
        stated.update({} if settings is None else settings.items())
    stated = las_af.objective(image) or stated  # Beside these records, the settings name a dummy objective.
    name, na, index = map(stated.get, ("ObjectiveName", "NumericalAperture", "RefractionIndex"))
    objective = objectives.optics(name, na, index, [stated.get("Immersion")])
    if scanner is not None:
        scans = image.findall(".//LDM_Block_Sequential_List/ATLConfocalSettingDefinition") or [scanner]
        found = [channel for scan in scans for channel in _detectors(scan, scanner)]
        unknown = _scanned(scanner, scanner)
    else:
        found = [] if camera is None else [_exposure(setting) for setting in camera.iter("WideFieldChannelInfo")]
        unknown = Channel(instrument="widefield" if las_af.has_camera(image) else None)
    if len(found) != len(samples):
        found = [unknown] * len(samples)
    described = []
    for channel, sample in zip(found, samples, strict=True):
        table = LOOK_UP_TABLES.get(sample.get("LUTName", "").lower())
        shown = RGB[colour_order(sample) - 1] if colour_order(sample) else Channel(channel.name, table)
        described.append(replace(shown, instrument=channel.instrument, optics=objective | channel.optics))
    return described


def sweep_pinhole(image: Element, emission_nm: float) -> dict[str, float]:
    """The `pinhole_au` at one step of an emission sweep."""
    scanner = _scanner(image)
    return {} if scanner is None else _pinhole(scanner, scanner, emission_nm)


def _scanner(image: Element) -> Element | None:
    """LAS AF writes records, and settings only for a sequential scan. These then fill the records' gaps."""
    settings, recorded = image.find(".//ATLConfocalSettingDefinition"), las_af.scanner(image)
    if recorded is None:
        return settings
    if settings is not None:
        recorded.attrib = settings.attrib | recorded.attrib
        if recorded.find("Detector") is None:
            recorded.extend(settings)
    return recorded


def _pinhole(scan: Element, scanner: Element, emission_nm: float | None) -> dict[str, float]:
    """Leica's Airy units refer to one wavelength, whatever is detected. piddpm's refer to the emission."""
    stated = scanner.attrib | scan.attrib
    airy_units = values.positive(stated.get("PinholeAiry")) or 0
    own_size, shared_size = values.positive(scan.get("Pinhole")), values.positive(scanner.get("Pinhole"))
    if "PinholeAiry" not in scan.attrib and own_size and shared_size:
        airy_units *= own_size / shared_size
    reference = values.positive(stated.get("EmissionWavelengthForPinholeAiryCalculation")) or las_af.AIRY_NM
    return values.optics(pinhole_au=airy_units * reference / (emission_nm or reference))


def _scanned(
    scan: Element, scanner: Element, laser_nm: float | None = None, emission_nm: float | None = None
) -> Channel:
    """A channel of one sequential scan, which lists only what may differ from the scanner's settings."""
    is_sted = (scanner.attrib | scan.attrib).get("IsSTEDActive") == "1"
    optics = values.optics(emission_nm=emission_nm, excitation_nm=laser_nm) | _pinhole(scan, scanner, emission_nm)
    return Channel(instrument="STED" if is_sted else instruments.scanner(laser_nm, emission_nm), optics=optics)


def _detectors(scan: Element, scanner: Element) -> list[Channel]:
    bands = {band.get("Channel"): band for owner in (scanner, scan) for band in owner.iterfind("Spectro/MultiBand")}
    lit = [line for line in scan.iter("LaserLineSetting") if values.positive(line.get("IntensityDev"))]
    lines = [nm for line in lit if (nm := values.positive(line.get("LaserLine")))]
    found = []
    for detector in scan.iterfind(".//Detector[@IsActive='1']"):
        name, band = detector.get("Name"), bands.get(detector.get("Channel"))
        if detector.get("ScanType") == "TLD":
            found.append(Channel(name, instrument="transmitted light"))
        elif band is None:
            found.append(replace(_scanned(scan, scanner, values.agreed(lines)), name=name))
        else:
            low, high = float(band.get("LeftWorld", 0)), float(band.get("RightWorld", 0))
            # Of several lines, a dye is taken to be excited by the nearest one below its band.
            laser = max((nm for nm in lines if nm < low), default=values.agreed(lines))
            channel = _scanned(scan, scanner, laser, (low + high) / 2)
            found.append(replace(channel, name=band.get("DyeName", "").removeprefix("Leica/") or name))
    return found


def _exposure(setting: Element) -> Channel:
    method = setting.get("ContrastingMethodName", "")
    if method.startswith("TL"):
        return Channel(setting.get("UserDefName"), instrument="transmitted light")
    optics = values.optics(emission_nm=setting.get("EmissionWavelength"))
    instrument: Instrument = "TIRF" if "TIRF" in method else "widefield"
    return Channel(setting.get("UserDefName") or setting.get("FluoCubeName"), None, instrument, optics)
