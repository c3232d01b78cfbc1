import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from cycnn.errors import PictureError
from cycnn.vision import decoding, find_pictures, read_picture

FORMS = {
    "jpeg": ("JPEG", {"quality": 95}),
    "progressive": ("JPEG", {"quality": 95, "progressive": True}),
    "png": ("PNG", {}),
    "webp": ("WEBP", {"quality": 95}),
    "webp-lossless": ("WEBP", {"lossless": True}),
    "webp-extended": ("WEBP", {"lossless": True, "xmp": b"<x/>"}),
    "gif": ("GIF", {}),
    "tiff": ("TIFF", {}),
    "bigtiff": ("TIFF", {"big_tiff": True}),
    "bmp": ("BMP", {}),
    "avif": ("AVIF", {"quality": 95}),
    "jp2": ("JPEG2000", {}),
    "ppm": ("PPM", {}),
}
ROWS, COLS = np.mgrid[:48, :80]
PIXELS = np.dstack([ROWS * 5, COLS * 3, np.full_like(ROWS, 30)]).astype(np.uint8)


def encode(form):
    kind, options = FORMS[form]
    buffer = io.BytesIO()
    Image.fromarray(PIXELS).save(buffer, kind, **options)
    return buffer.getvalue()


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("form", FORMS)
def test_every_format_is_rgb_whatever_its_name(tmp_path, form):
    path = tmp_path / "été 写真.TXT"
    path.write_bytes(encode(form))
    assert distance(read_picture(path), PIXELS) < 4


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.9])
def test_a_cut_off_picture_is_named(tmp_path, form, kept):
    data = encode(form)
    (tmp_path / "cut").write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(PictureError, match="cut: "):
        read_picture(tmp_path / "cut")


@pytest.mark.parametrize("form", FORMS)
def test_every_format_obeys_the_limit(tmp_path, monkeypatch, form):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 48 * 80 - 1)
    (tmp_path / "a").write_bytes(encode(form))
    with pytest.raises(PictureError, match="80x48 is over the limit"):
        read_picture(tmp_path / "a")


@pytest.mark.parametrize("form", FORMS)
def test_a_large_file_is_judged_by_its_header_first(tmp_path, monkeypatch, form):
    (tmp_path / "a").write_bytes(encode(form))
    monkeypatch.setattr(decoding, "_BLOCK", 32)
    monkeypatch.setattr(decoding, "_LARGE_FILE", 32)
    assert distance(read_picture(tmp_path / "a"), PIXELS) < 4
    monkeypatch.setattr(decoding, "MAX_PIXELS", 48 * 80 - 1)
    monkeypatch.setattr(decoding, "_decode", None)
    with pytest.raises(PictureError, match="80x48 is over the limit"):
        read_picture(tmp_path / "a")


def test_the_limit_is_250_megapixels(tmp_path):
    data = bytearray(encode("png"))
    struct.pack_into(">II", data, 16, 20_000, 12_501)
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(PictureError, match="20000x12501 is over the limit of 250,000,000"):
        read_picture(tmp_path / "a")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"<html>", "not a JPEG"), (None, "No such file")]
)
def test_the_cause_is_given(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(PictureError, match=f"a.jpg: .*{cause}"):
        read_picture(tmp_path / "a.jpg")


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_upright(tmp_path, extension, orientation):
    picture = Image.fromarray(PIXELS)
    exif = picture.getexif()
    exif[0x0112] = orientation
    upright = np.asarray(ImageOps.exif_transpose(picture))
    picture.save(tmp_path / f"a.{extension}", exif=exif, quality=95)
    assert distance(read_picture(tmp_path / f"a.{extension}"), upright) < 4


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(np.full((2, 2), 40_000, np.uint16)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png"), np.full((2, 2, 3), 156))


def test_a_file_of_many_blocks(tmp_path, rng):
    pixels = rng.integers(0, 256, (700, 600, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.bmp")
    np.testing.assert_array_equal(read_picture(tmp_path / "a.bmp"), pixels)


def test_real_pictures_match_pillow(data):
    unreadable = {
        "mozjpeg_testorig12.jpg": "12-bit",
        "imagers_hpredict_cmyk.tiff": "5 channels",
        "imagers_rgb32f_bw.tiff": "32-bit",
        "imagers_rgb32f_color.tiff": "32-bit",
        "skimage_multipage_rgb.tif": "64-bit",
    }
    for path in find_pictures(data / "pictures"):
        if cause := unreadable.pop(path.rpartition("/")[2], None):
            with pytest.raises(PictureError, match=cause):
                read_picture(path)
            continue
        with Image.open(path) as picture:
            if picture.mode == "I;16":  # Pillow clips these instead of scaling
                expected = np.dstack([np.asarray(picture) >> 8] * 3)
            else:
                rgba = np.asarray(ImageOps.exif_transpose(picture).convert("RGBA"))
                on_black = picture.format == "TIFF"
                expected = rgba[..., :3] * (rgba[..., 3:] / 255 if on_black else 1)
        assert distance(read_picture(path), expected) < 2, path
    assert not unreadable
