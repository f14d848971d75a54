"""Making boxes fit the upright image, whichever way up it was when they were drawn."""

import math
from dataclasses import replace

import numpy as np

from cutline.data.boxes.records import BoxRecord
from cutline.data.checks import SMALLEST_DECODE
from cutline.data.images import SIDEWAYS, load_shrunk, orientation_of, read_header
from cutline.errors import ImageError

_FLIPS_X, _FLIPS_Y = (2, 3, 6, 7), (3, 4, 7, 8)  # EXIF orientations, after a sideways one has swapped x and y.


def upright(record: BoxRecord) -> BoxRecord:
    """Decode the image and turn the boxes with it if they were drawn on its stored pixels. Raises ImageError."""
    width, height = load_shrunk(record.image, lambda image: image.size, SMALLEST_DECODE)
    if record.size:  # Drawn on the upright image, unless the annotated size has the sides the other way round.
        annotated = math.log(record.size[0]) - math.log(record.size[1])
        if abs(annotated + math.log(width / height)) >= abs(annotated) / 2:
            return record
    with record.image.open("rb") as file:
        orientation = orientation_of(read_header(file))
    if record.size and orientation not in SIDEWAYS:
        size = f"{record.size[0]:g} x {record.size[1]:g}"
        raise ImageError(str(record.image), f"it is turned from the {size} that was annotated: use the original file")
    return record if orientation == 1 else replace(record, boxes=_turned(record.boxes, orientation))


def _turned(boxes: np.ndarray, orientation: int) -> np.ndarray:
    boxes = boxes[:, [1, 0, 3, 2]] if orientation in SIDEWAYS else boxes.copy()
    if orientation in _FLIPS_X:
        boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
    if orientation in _FLIPS_Y:
        boxes[:, [1, 3]] = 1 - boxes[:, [3, 1]]
    return boxes
