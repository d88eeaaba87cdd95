import imagecodecs
import numpy as np
import pytest
from PIL import Image


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("samples", "kept"), [(1, 1), (2, 1), (3, 3), (4, 3)])
def test_every_bit_is_kept_and_alpha_is_left_out(tmp_path, counts, load, dtype, samples, kept):
    image = counts(8, 9, samples, dtype=dtype)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(image))
    expected = np.moveaxis(image[..., :kept], -1, 0).squeeze()
    np.testing.assert_array_equal(load(tmp_path / "a.png")[0][1], expected, strict=True)


def test_a_palette_gives_its_colours(tmp_path, counts, load):
    image = Image.fromarray(counts(8, 9, 3, dtype=np.uint8)).quantize(16)
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(load(tmp_path / "a.png")[0][1], np.moveaxis(np.array(image.convert("RGB")), -1, 0))


@pytest.mark.parametrize(("dpi", "expected"), [(72, None), (2400, None), (25400 / 0.108, 0.108)])
def test_a_printers_resolution_is_no_pixel_size(tmp_path, counts, load, dpi, expected):
    Image.fromarray(counts(8, 9)).save(tmp_path / "a.png", dpi=(dpi, dpi))
    assert load(tmp_path / "a.png")[0][0].pixel_um == pytest.approx(expected)


def test_an_animation_is_refused(tmp_path, counts, refused):
    first, second = map(Image.fromarray, counts(2, 8, 9, dtype=np.uint8))
    first.save(tmp_path / "a.png", save_all=True, append_images=[second])
    refused(tmp_path / "a.png", "animation")
