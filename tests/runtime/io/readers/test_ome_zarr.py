import numpy as np
import pytest
import zarr

from piddpm_runtime.io.readers import open_image

AXES = {"t": ("time", "millisecond", 50), "c": ("channel", None, 1), "z": ("space", "micrometer", 0.3)}
AXES |= dict.fromkeys("yx", ("space", "nanometer", 108))


@pytest.fixture(params=[2, 3], ids=["0.4", "0.5"])
def root(request, tmp_path):
    return zarr.open_group(tmp_path / "Zelle µ.ome.zarr", mode="w", zarr_format=request.param)


def describe(group, **attributes):
    group.attrs.update({"ome": attributes} if group.metadata.zarr_format == 3 else attributes)


def add_image(group, image, names="yx", **attributes):
    group.create_array("0", data=image, chunks=(2,) * (image.ndim - 2) + (4, 9))
    axes = [{"name": name, "type": AXES[name][0], "unit": AXES[name][1]} for name in names]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [AXES[name][2] for name in names]}]}
    describe(group, multiscales=[{"axes": axes, "datasets": [level]}], **attributes)


def test_axes_units_channels_and_the_record_are_read(root, counts, load):
    shown = {"channels": [{"label": "DAPI", "color": "0000FF"}, {"label": "GFP", "color": "00FF00"}]}
    add_image(root, image := counts(2, 2, 3, 8, 9), "tczyx", omero=shown)
    root.attrs["piddpm"] = {"command": "restore"}
    [(scene, pixels)] = load(root.store.root)
    assert (scene.axes, scene.pixel_um, scene.z_step_um, scene.time_step_s) == ("TCZYX", 0.108, 0.3, 0.05)
    assert [(one.name, one.colour) for one in scene.channels] == [("DAPI", (0, 0, 255)), ("GFP", (0, 255, 0))]
    assert scene.deconvolved
    np.testing.assert_array_equal(pixels, image)


def test_every_field_of_a_plate_is_a_scene(root, counts, load):
    describe(root, plate={"wells": [{"path": "A/1"}, {"path": "B/2"}]})
    images = {}
    for name in ("A/1", "B/2"):
        describe(well := root.create_group(name), well={"images": [{"path": "0"}, {"path": "1"}]})
        for field in "01":
            images[f"{name}/{field}"] = counts(8, 9)
            add_image(well.create_group(field), images[f"{name}/{field}"])
    np.testing.assert_equal([(scene.name, pixels) for scene, pixels in load(root.store.root)], list(images.items()))


def test_a_bioformats2raw_collection_takes_its_optics_from_the_xml(root, counts, load):
    describe(root, **{"bioformats2raw.layout": 3})
    for number, plane in enumerate(planes := counts(2, 8, 9)):
        add_image(root.create_group(str(number)), plane)
    images = "".join(f'<Image><Pixels><Channel EmissionWavelength="{nm}"/></Pixels></Image>' for nm in (450, 520))
    (root.store.root / "OME").mkdir()
    (root.store.root / "OME" / "METADATA.ome.xml").write_text(f"<OME>{images}</OME>")
    found = [
        (scene.pixel_um, scene.channels[0].optics["emission_nm"], pixels) for scene, pixels in load(root.store.root)
    ]
    np.testing.assert_equal(found, [(0.108, 450, planes[0]), (0.108, 520, planes[1])])


def test_a_window_reads_only_its_own_chunks(root, counts, refused):
    add_image(root, image := counts(8, 9))
    chunks = sorted(path for path in (root.store.root / "0").rglob("[0-9]*") if path.is_file())
    chunks[-1].write_bytes(b"damaged")
    with open_image(root.store.root) as (scene,):
        np.testing.assert_array_equal(scene.pixels[:4, :], image[:4])
    refused(root.store.root, "damaged")


def test_a_store_without_ome_metadata_is_refused(root, refused):
    refused(root.store.root, "no OME metadata")
