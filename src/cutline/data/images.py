"""The one image loader: any supported source becomes an upright RGB image, or an ImageError."""

import io
import os
import stat
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from cutline.data.image_errors import failure_reason
from cutline.data.image_files import FORMAT_NAMES, is_unsupported_picture
from cutline.data.metadata import allow_png_text
from cutline.data.pixel_limit import TooLargeError, check_size, own_pixel_limit
from cutline.data.pixels import from_array, to_rgb
from cutline.errors import ImageError

ImageSource: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
Shrunk = TypeVar("Shrunk")

_LARGE_PIXELS = 32_000_000  # Up to a quarter of a gigabyte while it is decoded.
_PILLOW_PLUGINS = ("Jpeg", "Png", "WebP", "Gif", "Bmp", "Tiff", "Avif")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = (5, 6, 7, 8)


def load_image(source: ImageSource, min_size: tuple[int, int] | None = None) -> Image.Image:
    """Decode `source` to a new upright RGB image, with transparency on white. Safe to call from many threads.

    With `min_size` (width, height), a JPEG may be decoded at 1/2, 1/4 or 1/8 of its size, but no smaller than that.
    """
    return load_shrunk(source, lambda image: image, min_size)


def load_shrunk(
    source: ImageSource, shrink: Callable[[Image.Image], Shrunk], min_size: tuple[int, int] | None = None
) -> Shrunk:
    """What `shrink` makes of `load_image`'s result. However many threads call this, large files take turns."""
    name = os.fsdecode(source) if isinstance(source, str | os.PathLike) else "image"
    try:
        if isinstance(source, str | os.PathLike):
            with _open_file(name) as file:
                return _from_file(file, shrink, min_size)
        if isinstance(source, bytes | bytearray | memoryview):
            return _from_file(io.BytesIO(source), shrink, min_size)
        if isinstance(source, np.ndarray):
            source = from_array(source)
        if not isinstance(source, Image.Image):
            raise ValueError(f"expected a path, bytes, a PIL image or a numpy array, got {type(source).__name__}")
        _check_size(source)
        image = _upright(*_rgb_and_orientation(source))
        return shrink(image.copy() if image is source else image)
    except Exception as error:  # On damaged data, decoders raise nearly every kind of exception.
        traceback.clear_frames(error.__traceback__)  # Or whoever keeps the error would keep the pixels.
        raise ImageError(name, failure_reason(error)) from error


def image_size(data: bytes) -> tuple[int, int]:
    """The width and height in an image file's header, before any turning. No pixel is decoded."""
    try:
        return read_header(io.BytesIO(data)).size
    except TooLargeError as error:
        return error.size
    except Exception as error:
        raise ImageError("image", failure_reason(error)) from error


def _open_file(name: str) -> IO[bytes]:
    path = Path(name)
    kind = path.stat().st_mode
    if stat.S_ISDIR(kind):
        os.scandir(path).close()  # If the folder cannot be listed, that is the better reason.
        raise ValueError("this is a folder, not an image")
    if not stat.S_ISREG(kind):  # Opening a named pipe would wait for ever.
        raise ValueError("not a regular file")
    if is_unsupported_picture(name):  # By name, since camera raw passes for a TIFF of its own thumbnail.
        raise ValueError(f"{path.suffix} files are not supported: convert it to {FORMAT_NAMES}")
    return path.open("rb")


def _from_file(file: IO[bytes], shrink: Callable[[Image.Image], Shrunk], min_size: tuple[int, int] | None) -> Shrunk:
    image = read_header(file)
    _check_size(image)
    stored = image.width * image.height
    if min_size and image.format in ("JPEG", "MPO"):
        image.draft(None, min_size[::-1] if orientation_of(image) in SIDEWAYS else min_size)
    # Even reduced, a progressive JPEG holds all its coefficients.
    if (stored if image.info.get("progressive") else image.width * image.height) <= _LARGE_PIXELS:
        return shrink(_decode(image))
    return _large_image_thread(os.getpid()).submit(lambda: shrink(_decode(image))).result()


@cache
def _large_image_thread(process: int) -> ThreadPoolExecutor:
    """A lock would not do: malloc keeps what a thread frees for that thread. A forked process needs its own."""
    return ThreadPoolExecutor(1)


@own_pixel_limit()
def _decode(image: ImageFile.ImageFile) -> Image.Image:
    if image.format == "PNG" and "transparency" in image.info:
        _rescale_colour_key(image)
    with closing(image):  # Before turning, whose copy would be the third.
        rgb, orientation = _rgb_and_orientation(image)
        # A plain image over the same pixels, so that neither the file nor the decoder's buffers stay alive.
        rgb = Image.Image()._new(rgb.im)
    return _upright(rgb, orientation)


@own_pixel_limit()
def read_header(file: IO[bytes]) -> ImageFile.ImageFile:
    """Like Image.open for our formats alone."""
    start = file.read(16)
    if not start:
        raise ValueError("the file is empty")
    for plugin in _PILLOW_PLUGINS:
        import_module(f"PIL.{plugin}ImagePlugin")
        opener, accepts = Image.OPEN[plugin.upper()]
        # AVIF and HEIC share a container, whose first bytes need not tell them apart.
        if accepts and accepts(start) is True and (plugin != "Avif" or b"avi" in start + file.read(48)):
            if plugin == "Png":
                allow_png_text()
            if plugin == "Avif":
                from cutline.data.avif import AvifFile

                opener = AvifFile
            file.seek(0)
            return opener(file, "")
    if start[4:8] == b"ftyp":
        from pillow_heif import HeifImageFile

        file.seek(0)
        return HeifImageFile(file)
    raise ValueError(f"not a {FORMAT_NAMES} image")


def _rescale_colour_key(png: ImageFile.ImageFile) -> None:
    """Pillow brings these depths to 8 bits, but may leave the transparent colour at the file's own depth."""
    key, layout = png.info["transparency"], png.tile[0].args
    if layout in ("L;2", "L;4"):
        white = 3 if layout == "L;2" else 15
        png.info["transparency"] = (key & white) * 255 // white  # Scaling repeats the bits, so a scaled key stays.
    elif layout == "RGB;16B":
        png.info["transparency"] = tuple(value >> 8 for value in key)


def _check_size(image: Image.Image) -> None:
    if not image.width * image.height:
        raise ValueError(f"{image.width} x {image.height} pixels is an empty image")
    check_size(image.size)


def _rgb_and_orientation(image: Image.Image) -> tuple[Image.Image, int]:
    image.load()  # First, because the TIFF decoder turns the image itself and then drops the tag.
    orientation, rgb = orientation_of(image), to_rgb(image)
    if rgb is not image:
        rgb.info = {}  # With the tag left in, loading the result would turn it again.
    return rgb, orientation


def _upright(rgb: Image.Image, orientation: int) -> Image.Image:
    if orientation in _TO_UPRIGHT:
        rgb = rgb.transpose(_TO_UPRIGHT[orientation])
        rgb.info = {}
    return rgb


def orientation_of(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken metadata does not spoil the picture.
        return 1
