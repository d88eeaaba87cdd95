import json
import struct

import numpy as np
import pytest

SUMMARY = {"ChNames": ["DAPI", "GFP"], "ChColors": [-16776961, -16711936], "z-step_um": -0.5, "Frames": 1000}


def write_stack(path, planes, tags):
    """Micro-Manager's layout: its header, a summary, the pages, and a map from (c, z, t, position) to page."""
    summary = json.dumps(SUMMARY).encode().ljust(200)
    body, rows = b"", b""
    for number, (place, plane) in enumerate(planes.items(), 1):
        text = json.dumps(tags | {"ElapsedTime-ms": 250 * place[2]}).encode().ljust(200)
        start = 40 + len(summary) + len(body)
        pixels_at = start + 2 + 7 * 12 + 4
        text_at = pixels_at + plane.nbytes
        values = {256: plane.shape[1], 257: plane.shape[0], 258: 16, 262: 1, 273: pixels_at, 279: plane.nbytes}
        body += struct.pack("<H", 7) + b"".join(
            struct.pack("<HHII", code, 4, 1, value) for code, value in values.items()
        )
        body += struct.pack("<HHIII", 51123, 2, len(text), text_at, (text_at + len(text)) * (number < len(planes)))
        body += plane.tobytes() + text
        rows += struct.pack("<5I", *place, start)
    first = 40 + len(summary)
    header = struct.pack("<2sH9I", b"II", 42, first, 54773648, first + len(body), 0, 0, 0, 0, 2355492, len(summary))
    path.write_bytes(header + summary + body + struct.pack("<II", 3453623, len(planes)) + rows)
    return path


@pytest.fixture
def planes(counts):
    return {(c, z, t, p): counts(8, 9) for t, p, z, c in np.ndindex(3, 2, 2, 2)}


def test_positions_are_scenes_and_a_series_that_stopped_early_is_as_long_as_it_ran(tmp_path, planes, load):
    tags = {"PixelSizeUm": 0.108, "Camera": "Orca", "Orca-CONVERSION FACTOR OFFSET": "100"}
    scenes = load(write_stack(tmp_path / "a_MMStack.ome.tif", planes, tags))
    assert len(scenes) == 2
    for position, (scene, pixels) in enumerate(scenes):
        assert (scene.axes, scene.pixel_um, scene.z_step_um, scene.time_step_s) == ("TZCYX", 0.108, 0.5, 0.25)
        assert [(one.name, one.colour) for one in scene.channels] == [("DAPI", (0, 0, 255)), ("GFP", (0, 255, 0))]
        assert scene.channels[0].optics == {"offset": 100}
        assert all(np.array_equal(pixels[t, z, c], planes[c, z, t, position]) for t, z, c in np.ndindex(3, 2, 2))


def test_a_stack_continues_in_numbered_files(tmp_path, planes, load):
    items = [item for item in planes.items() if item[0][3] == 0]
    first = write_stack(tmp_path / "a_MMStack_Pos0.ome.tif", dict(items[:5]), {"PixelSizeUm": 0})
    second = write_stack(tmp_path / "a_MMStack_Pos0_1.ome.tif", dict(items[5:]), {"PixelSizeUm": 0})
    [(scene, pixels)] = load(second)
    assert (scene.files, scene.pixel_um) == ((first, second), None)
    np.testing.assert_array_equal(pixels.reshape(-1, 8, 9), [plane for _, plane in items])


def test_a_channel_without_slices_is_a_scene_of_its_own(tmp_path, planes, load):
    kept = {(c, z, t, p): plane for (c, z, t, p), plane in planes.items() if p == 0 and (c, z) != (0, 1)}
    scenes = load(write_stack(tmp_path / "a_MMStack.ome.tif", kept, {}))
    assert [(scene.axes, scene.channels[0].name) for scene, _ in scenes] == [("TYX", "DAPI"), ("TZYX", "GFP")]
    dapi, gfp = [kept[0, 0, t, 0] for t in range(3)], [[kept[1, z, t, 0] for z in range(2)] for t in range(3)]
    for (_, pixels), wanted in zip(scenes, (dapi, gfp), strict=True):
        np.testing.assert_array_equal(pixels, wanted)


def test_a_hole_is_refused(tmp_path, planes, refused):
    del planes[1, 1, 1, 0]
    refused(write_stack(tmp_path / "a_MMStack.ome.tif", planes, {}), "missing")
