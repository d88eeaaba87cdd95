"""The flat records of LAS AF, rewritten as the settings that its successor, LAS X, attaches to a Leica image."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement

from piddpm_runtime.io.readers import instruments, objectives, values

AIRY_NM = 580  # The wavelength that Leica's Airy units refer to.
SP5_MAGNIFICATION = 3  # Between the objective and the pinhole. The SP8's is the same.
OBJECTIVE = {"Objective": "ObjectiveName", **{name: name for name in ("NumericalAperture", "RefractionIndex")}}


def objective(image: Element) -> dict[str, str]:
    """What the records say of the objective, under LAS X's names."""
    found = ((record.get("Attribute", ""), record.get("Variant")) for record in image.iter("FilterSettingRecord"))
    return {OBJECTIVE[name]: value for name, value in found if name in OBJECTIVE and value}


def has_camera(image: Element) -> bool:
    """Whether the image is from a camera, and not from a scanner."""
    return any(name == "CameraName" or name.startswith("WFC") for name in _scan(image))


def scanner(image: Element) -> Element | None:
    """An ATLConfocalSettingDefinition, if the records are those of a point scanner."""
    scan = _scan(image)
    has_pinhole = any(values.positive(scan.get(name)) for name in ("dblPinhole", "dblPinholeAiry"))
    if not has_pinhole and not scan.get("SystemType", "").startswith("TCS"):
        return None
    stated = {
        "Pinhole": scan.get("dblPinhole"),
        "PinholeAiry": values.positive(scan.get("dblPinholeAiry")) or _airy_units(scan, objective(image)),
        "IsSTEDActive": int(any(re.match(r"bUseSTED\d?Light", name) and on == "1" for name, on in scan.items())),
    }
    settings = Element("ATLConfocalSettingDefinition", {name: str(value) for name, value in stated.items() if value})
    _add_lasers(settings, image, scan.get("bUseMPShutter") == "1")
    _add_bands(settings, image)
    _add_detectors(settings, image)
    return settings


def _scan(image: Element) -> dict[str, str]:
    return {record.get("Identifier", ""): record.get("Variant", "") for record in image.iter("ScannerSettingRecord")}


def _parts(image: Element, kind: str, attribute: str) -> list[dict[str, str]]:
    records = image.iterfind(f".//FilterSettingRecord[@ClassName='{kind}'][@Attribute='{attribute}']")
    return [defaultdict(str, record.attrib) for record in records]


def _airy_units(scan: dict[str, str], lens: dict[str, str]) -> float | None:
    """From the pinhole's size, for the scanners whose inner magnification is known."""
    if not re.search("SP[58]", scan.get("SystemType", "")):
        return None
    optics = objectives.optics(lens.get("ObjectiveName"), lens.get("NumericalAperture")) | {"emission_nm": AIRY_NM}
    magnification = SP5_MAGNIFICATION * (objectives.magnification(lens.get("ObjectiveName")) or 0)
    return instruments.pinhole(values.micrometres(scan.get("dblPinhole"), "m"), magnification, optics).get("pinhole_au")


def _add_lasers(settings: Element, image: Element, is_infrared_open: bool) -> None:
    for line in _parts(image, "CAotf", "Intensity"):
        if not re.search("Low$|AOBS", line["ObjectName"]):  # These list the lines again, lit or not.
            SubElement(settings, "LaserLineSetting", LaserLine=line["Data"], IntensityDev=line["Variant"])
    for laser in _parts(image, "CLaser", "Wavelength") if is_infrared_open else []:
        if (values.positive(laser["Variant"]) or 0) >= instruments.INFRARED_NM:
            SubElement(settings, "LaserLineSetting", LaserLine=laser["Variant"], IntensityDev="100")


def _add_bands(settings: Element, image: Element) -> None:
    """Each "SP Mirror Channel 1" has a record for either edge of its band, and one for its dye."""
    edges = defaultdict(list)
    for mirror in _parts(image, "CSpectrophotometerUnit", "Wavelength"):
        if nm := values.positive(mirror["Variant"]):
            edges[mirror["ObjectName"]].append(nm)
    dyes = {dye["ObjectName"]: dye["Variant"] for dye in _parts(image, "CSpectrophotometerUnit", "Stain")}
    spectro = SubElement(settings, "Spectro")
    for name, band in edges.items():
        sides = {"LeftWorld": str(min(band)), "RightWorld": str(max(band))}
        SubElement(spectro, "MultiBand", sides, Channel=name.rpartition(" ")[2], DyeName=dyes.get(name, ""))


def _add_detectors(settings: Element, image: Element) -> None:
    """Only "PMT 1", "HyD 2" and so on lie behind a band. The others are "PMT Trans" or external, as "PMT NDD1"."""
    for detector in _parts(image, "CDetectionUnit", "State"):
        if detector["Variant"] == "Active":
            name = detector["ObjectName"]
            kind = "TLD" if "Trans" in name else ""
            band = re.sub("^(PMT|HyD) ?", "", name)
            SubElement(settings, "Detector", Name=name, Channel=band, ScanType=kind, IsActive="1")
