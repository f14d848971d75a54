"""The largest image that cutline decodes. In cutline's own calls it replaces Pillow's lower limit."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

MAX_PIXELS = 250_000_000  # A 200-megapixel phone photo has 16,320 × 12,240.
MAX_SIDE = 1_000_000  # Resizing takes tens of bytes for each pixel of a side, however thin the image.

_ours = ContextVar("ours", default=False)
_pillows_check = Image._decompression_bomb_check


class TooLargeError(ValueError):
    def __init__(self, size: tuple[int, int], limit: str) -> None:
        super().__init__(f"{size[0]} x {size[1]} pixels is over the limit of {limit}")
        self.size = size


def check_size(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise TooLargeError(size, f"{MAX_PIXELS:,} pixels")
    if max(size) > MAX_SIDE:
        raise TooLargeError(size, f"{MAX_SIDE:,} pixels a side")


@contextmanager
def own_pixel_limit() -> Iterator[None]:
    """For this thread alone. Changing Image.MAX_IMAGE_PIXELS would change it for the host program too."""
    token = _ours.set(True)
    try:
        yield
    finally:
        _ours.reset(token)


def _check_for_pillow(size: tuple[int, int], *arguments: Any, **options: Any) -> None:
    if _ours.get():
        check_size(size)
    else:
        _pillows_check(size, *arguments, **options)


# Pillow's readers call this as they learn a size, before they allocate for it.
Image._decompression_bomb_check = _check_for_pillow
