"""Pillow's AVIF reader, which by itself reports a sound but large picture as damaged."""

import re
import struct
from typing import Any

from PIL.AvifImagePlugin import AvifImageFile

from cutline.data.pixel_limit import TooLargeError, check_size

_MAX_SIDE = 32_768  # libavif's, which Pillow gives no way to raise.
_HEADER_BYTES = 1 << 20
_SIZE_BOX = re.compile(rb"\x00\x00\x00\x14ispe\x00{4}(.{8})", re.DOTALL)


class AvifFile(AvifImageFile):
    def _open(self) -> None:
        assert self.fp
        try:
            super()._open()
        except Exception:  # Of a picture over its limits, libavif says only that parsing failed.
            self.fp.seek(0)
            for box in _SIZE_BOX.finditer(self.fp.read(_HEADER_BYTES)):
                check_size(size := struct.unpack(">II", box[1]))
                if max(size) > _MAX_SIDE:
                    raise TooLargeError(size, f"{_MAX_SIDE:,} pixels a side for AVIF") from None
            raise
        self._decoder = _Decoder(self._decoder, self.width * self.height)


class _Decoder:
    """Pillow limits a frame to 45 million pixels, less than a phone takes. Allow the size that the header states."""

    def __init__(self, decoder: Any, pixels: int) -> None:
        self._decoder, self._pixels = decoder, pixels

    def get_frame(self, frame: int, *limits: int) -> Any:
        return self._decoder.get_frame(frame, *(limit and max(limit, self._pixels) for limit in limits))  # 0 is none.
