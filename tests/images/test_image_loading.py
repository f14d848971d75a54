import io
import os
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cutline.data.images import load_image
from cutline.errors import ImageError

FORMATS = ["JPEG", "MPO", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF"]
WHITE, RED = (255, 255, 255), (255, 0, 0)

# (32, 64, 3): four colours, so that every turn and flip differs.
QUARTERS = np.array([[RED, (0, 255, 0)], [(0, 0, 255), WHITE]], np.uint8).repeat(16, 0).repeat(32, 1)
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: QUARTERS,
    2: QUARTERS[:, ::-1],
    3: QUARTERS[::-1, ::-1],
    4: QUARTERS[::-1],
    5: QUARTERS.swapaxes(0, 1),
    6: np.rot90(QUARTERS),
    7: QUARTERS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(QUARTERS, -1),
}


def encode(image, format, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    file = io.BytesIO()
    if format == "HEIF":
        pillow_heif.from_pillow(image).save(file, **options)
    elif format == "MPO":
        image.save(file, format, save_all=True, append_images=[Image.new("RGB", image.size)], **options)
    else:
        image.save(file, format, **options)
    return file.getvalue()


def tagged(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif.tobytes()


def png(width, height, depth, colour_type, rows, transparent=None):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
        + (chunk(b"tRNS", transparent) if transparent else b"")
        + chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
        + chunk(b"IEND", b"")
    )


def assert_shows(image, expected, tolerance=12):
    assert (image.mode, np.asarray(image).shape) == ("RGB", expected.shape)
    assert np.abs(np.asarray(image).astype(int) - expected).mean() <= tolerance


def pixels(image):
    return [tuple(pixel) for pixel in np.asarray(image).reshape(-1, 3).tolist()]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_loads_by_content_and_fails_when_truncated(format, tmp_path):
    data = encode(QUARTERS, format)
    (tmp_path / "photo.JPG").write_bytes(data)
    assert_shows(load_image(tmp_path / "photo.JPG"), QUARTERS)

    noise = encode(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8), format)
    with pytest.raises(ImageError):
        load_image(noise[: len(noise) // 2])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientation_is_applied_once(format, orientation):
    data = encode(STORED[orientation], format, exif=tagged(orientation))
    assert_shows(load_image(data), QUARTERS)
    assert_shows(load_image(load_image(data)), QUARTERS)
    opened = pillow_heif.HeifImageFile(io.BytesIO(data)) if format == "HEIF" else Image.open(io.BytesIO(data))
    assert_shows(load_image(opened), QUARTERS)
    assert_shows(load_image(load_image(opened)), QUARTERS)


def test_compressed_tiff_is_turned_once():
    assert_shows(load_image(encode(STORED[6], "TIFF", exif=tagged(6), compression="tiff_lzw")), QUARTERS, 0)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_pil_image_is_not_changed(orientation):
    source = Image.open(io.BytesIO(encode(STORED[orientation], "PNG", exif=tagged(orientation))))
    load_image(source).paste(0, (0, 0, 9, 9))
    assert source.getexif()[274] == orientation
    assert np.array_equal(source, STORED[orientation])


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0garbage!", b"Exif\0\0II*\0\xff\xff\xff\x7f", tagged(6)[:20], tagged(77)])
def test_broken_exif_does_not_spoil_the_picture(format, exif):
    assert_shows(load_image(encode(QUARTERS, format, exif=exif), (64, 32)), QUARTERS)


@pytest.mark.parametrize("format", ["PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF"])
def test_alpha_goes_on_white(format):
    rgba = np.zeros((32, 32, 4), np.uint8)
    rgba[:16] = (*RED, 255)
    assert_shows(load_image(encode(rgba, format)), np.array([[RED], [WHITE]]).repeat(16, 0).repeat(32, 1))


@pytest.mark.parametrize("mode", ["RGBA", "RGBa", "LA", "La", "PA"])
def test_half_transparent_black_is_grey(mode):
    image = Image.new(mode, (1, 1), (0, 0, 0, 128)[-len(mode) :])
    assert pixels(load_image(image)) == [(127, 127, 127)]


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "transparent", "other"),
    [
        (1, 0, b"\x40", b"\0\0", 255),
        (8, 0, b"\x07\x80", b"\0\x07", 128),
        (16, 0, b"\x07\x01\x80\x80", b"\x07\x01", 128),
        (8, 2, b"\1\2\3\x80\x80\x80", b"\0\1\0\2\0\3", 128),
        (2, 0, b"\x60", b"\0\1", 170),
        (4, 0, b"\x18", b"\0\1", 136),
        (16, 2, b"\1\x09\2\x09\3\x09" + b"\x80" * 6, b"\1\x09\2\x09\3\x09", 128),
    ],
)
def test_a_png_colour_key_goes_on_white(depth, colour_type, row, transparent, other):
    assert pixels(load_image(png(2, 1, depth, colour_type, [row], transparent))) == [WHITE, (other,) * 3]


@pytest.mark.parametrize(
    ("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("P", "TIFF"), ("P", "BMP"), ("LAB", "TIFF")]
)
def test_colour_modes(mode, format):
    assert_shows(load_image(encode(Image.fromarray(QUARTERS).convert(mode), format)), QUARTERS)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("<u2", [0, 128 * 257, 65535]),
        (">u2", [0, 128 * 257, 65535]),
        ("int32", [0, 128, 255]),
        ("int32", [0, 128 * 257, 65535]),
        ("int32", [-1000, 2, 1000]),
        ("float32", [0, 0.502, 1]),
        ("float32", [np.nan, 2.008, 4]),
        ("float32", [-np.inf, 128, 255]),
    ],
)
def test_deep_grey_is_scaled_not_clipped(dtype, values):
    image = load_image(encode(np.array([values], dtype), "TIFF"))
    assert pixels(image) == [(0, 0, 0), (128, 128, 128), WHITE]


def test_16_bit_tiff_where_zero_is_white():
    data = encode(np.array([[0, 65535]], "<u2"), "TIFF", tiffinfo={262: 0})
    assert pixels(load_image(data)) == [WHITE, (0, 0, 0)]


def test_conversion_in_bands_leaves_no_seam(monkeypatch):
    monkeypatch.setattr("cutline.data.pixels._BAND_PIXELS", 64 * 5)
    assert_shows(load_image(Image.fromarray(QUARTERS).convert("RGBA")), QUARTERS, 0)


@given(st.sampled_from([(), (1,), (3,)]), st.sampled_from(["uint16", "float16", "float64"]), st.integers(0, 99))
def test_arrays_of_any_depth_agree(channels, dtype, seed):
    array = np.random.default_rng(seed).integers(256, size=(3, 5, *channels), dtype=np.uint8)
    deep = array.astype(dtype) * 257 if dtype == "uint16" else (array / 255).astype(dtype)
    expected = np.broadcast_to(array.reshape(3, 5, -1), (3, 5, 3))
    assert np.array_equal(load_image(array), expected)
    assert np.array_equal(load_image(deep), expected)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (np.zeros((3, 8, 8), np.uint8), "shape"),
        (np.zeros((0, 8), np.uint8), "shape"),
        (np.zeros((8, 8), np.int64), "int64"),
        (np.full((8, 8), 200.0), "from 0 to 1"),
        (np.full((8, 8), np.nan), "from 0 to 1"),
        (b"", "empty"),
        (b"<html>", "not a JPEG"),
        (b"\xff\xd8\xff", "damaged"),
        (encode(QUARTERS, "PPM"), "not a JPEG"),
        (png(20_000, 20_000, 8, 0, []), "20000 x 20000 pixels"),
        ("no such photo.jpg", "No such file|cannot find"),
        (".", "folder"),
        (42, "got int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_sources_give_their_reason(source, reason):
    with pytest.raises(ImageError, match=reason):
        load_image(source)


def test_camera_raw_is_not_read_as_its_thumbnail(tmp_path):
    (tmp_path / "a.NEF").write_bytes(encode(QUARTERS, "TIFF"))
    with pytest.raises(ImageError, match=r"a\.NEF: \.NEF files are not supported"):
        load_image(tmp_path / "a.NEF")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(ImageError, match="not a regular file"):
        load_image(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "AVIF", "HEIF", "TIFF", "BMP", "GIF"])
def test_the_limit_is_ours_not_pillows(format, monkeypatch):
    data = encode(QUARTERS, format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert_shows(load_image(data), QUARTERS)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_a_truncated_heic_is_called_damaged():
    with pytest.raises(ImageError, match="damaged image data"):
        load_image(encode(QUARTERS, "HEIF")[:-20])


@given(st.integers(1, 70), st.integers(1, 40), st.sampled_from([1, 6]))
def test_reduced_decoding_is_the_smallest_that_is_large_enough(width, height, orientation):
    image = load_image(encode(STORED[orientation], "JPEG", exif=tagged(orientation)), (width, height))
    scale = next((scale for scale in (8, 4, 2) if 64 // scale >= width and 32 // scale >= height), 1)
    assert image.size == (64 // scale, 32 // scale)


@given(st.sampled_from([encode(QUARTERS, format) for format in ("JPEG", "PNG", "WEBP")]), st.data())
def test_damaged_bytes_give_an_image_or_an_image_error(data, draw):
    at = draw.draw(st.integers(0, len(data) - 1))
    try:
        assert load_image(data[:at] + bytes([data[at] ^ 0x11]) + data[at + 1 :]).mode == "RGB"
    except ImageError as error:
        assert error.reason


def test_threads_get_their_own_pictures():
    files = [encode(QUARTERS, format) for format in FORMATS] * 3
    with ThreadPoolExecutor(4) as pool:
        assert [image.tobytes() for image in pool.map(load_image, files)] == [load_image(f).tobytes() for f in files]


def test_a_jpeg_does_not_import_the_heif_library():
    code = "import sys, cutline.data.images as m; m.load_image(sys.stdin.buffer.read()); print(list(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], input=encode(QUARTERS, "JPEG"), capture_output=True, check=True)
    assert b"heif" not in done.stdout


def test_reduced_decoding_matches_full_decoding_on_real_photos(shared):
    for path in sorted((shared / "data/photos").glob("*.jpg"))[:6]:
        full, reduced = load_image(path), load_image(path, (112, 112))
        assert reduced.width < full.width
        assert_shows(reduced.resize((56, 56)), np.asarray(full.resize((56, 56))), 2)
