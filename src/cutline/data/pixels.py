"""Pixels of any mode or depth as 8-bit RGB, the way a person sees them on a white page."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

_BAND_PIXELS = 1 << 20  # Conversions that need temporary copies work on bands of this size.


def to_rgb(image: Image.Image) -> Image.Image:
    """`image` in RGB with transparency on white. It is never changed, and is itself returned if already so."""
    deep = image.mode.startswith(("I", "F"))
    if not deep and not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")

    levels = _black_and_white(image) if deep else None
    page = Image.new("RGB", image.size, "white")
    for top, band in _bands(image):
        if levels:
            grey = np.asarray(band)
            shades = _to_bytes(grey, *levels)
            if "transparency" in image.info:
                shades[grey == image.info["transparency"]] = 255
            page.paste(Image.fromarray(shades), (0, top))
        else:
            layer = (band.convert("LA") if band.mode == "La" else band).convert("RGBA")
            page.paste(layer, (0, top), mask=layer)
    return page


def from_array(array: NDArray[Any]) -> Image.Image:
    """An image from (height, width) or (height, width, 1, 3 or 4) values: uint8, uint16, or floats from 0 to 1."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.shape[2:] not in ((), (3,), (4,)) or array.ndim < 2 or not array.size:
        raise ValueError(f"an array needs the shape (height, width) or (height, width, 1, 3 or 4), got {array.shape}")
    if array.dtype.kind == "f":
        low, high = array.min(), array.max()
        if not -0.001 <= low <= high <= 1.001:  # Arithmetic may leave values a rounding error outside.
            raise ValueError(f"a float array needs values from 0 to 1, got {low:g} to {high:g}")
        array = _to_bytes(array, 0, 1)
    elif array.dtype.name == "uint16":
        array = _to_bytes(array, 0, 65535)
    elif array.dtype.name != "uint8":
        raise ValueError(f"an array needs uint8, uint16 or float values, got {array.dtype}")
    return Image.fromarray(array)


def _bands(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    rows = max(1, _BAND_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _black_and_white(image: Image.Image) -> tuple[float, float]:
    """The values that stand for black and for white in a grey image deeper than 8 bits."""
    if image.mode.startswith("I;16"):
        tags = getattr(image, "tag_v2", {})  # Pillow leaves 12-bit and white-is-zero TIFFs as they are stored.
        most = 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
        return (most, 0) if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else (0, most)

    # 32-bit values have no fixed range. Take a customary one if they fit it, and otherwise their own.
    low, high = 0.0, 1.0
    for _, band in _bands(image):
        values = np.asarray(band)
        finite = values[np.isfinite(values)]
        low, high = min(low, float(finite.min(initial=0))), max(high, float(finite.max(initial=0)))
    return low, next((white for white in (255, 65535) if white / 8 < high <= white), high)


def _to_bytes(values: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    scaled = np.nan_to_num(values.astype(np.float32), copy=False).clip(min(black, white), max(black, white))
    scaled *= 255 / (white - black)
    scaled += 0.5 - black * 255 / (white - black)
    return scaled.astype(np.uint8)
