"""A sound image that is too large for a limit, a decoder or the memory is not called damaged."""

import io
import struct
from concurrent.futures import ThreadPoolExecutor

import pillow_heif
import pytest
from PIL import Image

from cutline.data.image_errors import failure_reason
from cutline.data.images import image_size, load_image
from cutline.data.pixel_limit import own_pixel_limit
from cutline.errors import ImageError


def with_numbers(format, mark, offset, layout, *numbers):
    """A small file, with other numbers at `offset` bytes from `mark`."""
    image, file = Image.new("RGB", (64, 64)), io.BytesIO()
    if format == "HEIF":
        pillow_heif.from_pillow(image).save(file)
    else:
        image.save(file, format)
    struct.pack_into(layout, data := bytearray(file.getvalue()), data.index(mark) + offset, *numbers)
    return bytes(data)


@pytest.mark.parametrize(
    ("header", "size", "limit"),
    [
        (("JPEG", b"\xff\xc0", 5, ">HH"), (20_000, 20_000), "250,000,000 pixels"),
        (("AVIF", b"ispe", 8, ">II"), (20_000, 20_000), "250,000,000 pixels"),
        (("AVIF", b"ispe", 8, ">II"), (40_000, 64), "32,768 pixels a side"),
    ],
)
def test_the_size_is_named(header, size, limit):
    data = with_numbers(*header, *size)
    assert image_size(data) == size
    with pytest.raises(ImageError, match=f"{size[0]} x {size[1]} pixels is over the limit of {limit}"):
        load_image(data)


def test_a_heic_of_too_many_tiles():
    with pytest.raises(ImageError, match=r"image: over a limit of the HEIC decoder .*3073 items"):
        load_image(with_numbers("HEIF", b"iloc", 10, ">H", 3073))


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("Memory allocation error: Unspecified: Allocating 199756815 bytes failed"),
        RuntimeError("Pixel allocation failed: Out of memory"),
        RuntimeError("Failed to decode frame 0: Decoding of color planes failed"),
        OSError("could not create decoder object"),
    ],
    ids=["HEIC", "AVIF", "AV1", "WebP"],
)
def test_a_decoder_out_of_memory(error):
    assert "not enough memory" in failure_reason(error)


def test_the_host_program_keeps_pillows_limit(monkeypatch):
    Image.new("RGB", (64, 64)).save(file := io.BytesIO(), "PNG")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    load_image(file.getvalue())
    with pytest.raises(Image.DecompressionBombError):
        Image.open(file)
    with own_pixel_limit(), ThreadPoolExecutor(1) as host, pytest.raises(Image.DecompressionBombError):
        host.submit(Image.open, file).result()
