import pytest

from piddpm_runtime.io.readers import objectives


@pytest.mark.parametrize(
    ("name", "na", "index"),
    [
        ("HC PL APO CS2    63x/1.30 GLYC ", 1.3, 1.46),
        ("HCX PL APO CS  20.0x0.70 DRY  UV", 0.7, 1),
        ("HCX PL APO lambda blue  63.0x1.40 OIL  UV", 1.4, 1.515),
        ("C-Apochromat 40x/1,2 W Korr M27", 1.2, 1.333),
        ("UPLSAPO 60x/1.30 Silicone Oil", 1.3, 1.406),
        ("Apo LWD 40x WI λS DIC N2", None, 1.333),
        ("Plan-Apochromat 20x/0.8 M27", 0.8, None),
    ],
)
def test_a_name_gives_the_aperture_and_the_medium(name, na, index):
    found = objectives.optics(name)
    assert (found.get("na"), found.get("immersion_index"), found.get("likely_immersion_index")) == (na, index, None)


@pytest.mark.parametrize(
    ("name", "likely"),
    [("LCI Plan-Neofluar 25x/0.8 Imm Korr DIC M27", 1.333), ("LCI Plan-Neofluar 63x/1.3 Imm Korr Water/Glyc", 1.46)],
)
def test_a_multi_immersion_objective_has_only_a_likely_medium_until_one_is_stated(name, likely):
    for placeholder in (None, 0, 1):
        found = objectives.optics(name, index=placeholder)
        assert (found.get("immersion_index"), found["likely_immersion_index"]) == (None, likely)
    na = {"na": found["na"]}
    assert objectives.optics(name, index=1.451) == na | {"immersion_index": 1.451}
    assert objectives.optics(name, media=["Glycerol", "Multi"]) == na | {"immersion_index": 1.46}
