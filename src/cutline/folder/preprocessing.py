"""From an image to the 8-bit pixels that a model's backbone takes."""

from collections.abc import Hashable, Iterable

import numpy as np
from PIL import Image

from cutline.data.images import ImageSource, load_image, load_shrunk
from cutline.folder.config import Preprocessing


def to_pixels(source: ImageSource, preprocessing: Preprocessing) -> np.ndarray:
    """(height, width, 3) uint8. Normalisation is the backbone's first step, so every engine shares it."""
    return load_shrunk(source, lambda image: resized(image, preprocessing), _decoded_size(preprocessing))


def load_for(source: ImageSource, preprocessing: Preprocessing) -> Image.Image:
    return load_image(source, _decoded_size(preprocessing))


def _decoded_size(preprocessing: Preprocessing) -> tuple[int, int] | None:
    width, height = preprocessing.width, preprocessing.height
    if preprocessing.fit == "sides":  # Either side may turn out to be the longer one.
        width = height = max(width, height)
    # Reduced decoding blurs a little. Stopping well above the final size leaves the detail to the resize.
    return (width * 3 // 2, height * 3 // 2) if preprocessing.reduced_decoding else None


def resized(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    width, height, box = preprocessing.width, preprocessing.height, None
    if preprocessing.fit == "crop":
        left, top = crop_margins(image.size, preprocessing)
        box = (left, top, image.width - left, image.height - top)
    elif preprocessing.sizes_vary:
        if preprocessing.fit == "sides":
            width, height = sorted((width, height), reverse=image.width >= image.height)
        # GRIT's published weights need just this arithmetic, which at times falls a pixel short.
        scale = min(width / image.width, height / image.height)
        width, height = max(1, int(image.width * scale)), max(1, int(image.height * scale))
    # Formats without reduced decoding get the same shortcut from a box filter.
    gap = 2.0 if preprocessing.reduced_decoding else None
    return np.asarray(image.resize((width, height), Image.Resampling[preprocessing.interpolation.upper()], box, gap))


def crop_margins(size: tuple[int, int], preprocessing: Preprocessing) -> tuple[float, float]:
    """The pixels that the model does not see at the left and right, and at the top and bottom, of an image."""
    if preprocessing.fit != "crop":
        return 0, 0
    (width, height), scale = size, min(size[0] / preprocessing.width, size[1] / preprocessing.height)
    return max(0, width - scale * preprocessing.width) / 2, max(0, height - scale * preprocessing.height) / 2


def same_shapes(shapes: Iterable[Hashable]) -> list[list[int]]:
    """Places of equal shape. Only those share a batch, since padding would change an image's features."""
    groups: dict[Hashable, list[int]] = {}
    for place, shape in enumerate(shapes):
        groups.setdefault(shape, []).append(place)
    return list(groups.values())
