"""From an image to the 8-bit pixels that a model's backbone takes."""

import numpy as np
from PIL import Image

from cutline.data.images import ImageSource, load_image
from cutline.folder.config import Preprocessing


def to_pixels(source: ImageSource, preprocessing: Preprocessing) -> np.ndarray:
    """(height, width, 3) uint8. Normalisation is the backbone's first step, so every engine shares it."""
    width, height = size = preprocessing.width, preprocessing.height
    # Reduced decoding blurs a little. Stopping well above the final size leaves the detail to the resize.
    image = load_image(source, (width * 3 // 2, height * 3 // 2) if preprocessing.reduced_decoding else None)
    box = None
    if preprocessing.fit == "crop":
        scale = min(image.width / width, image.height / height)
        left, top = max(0, image.width - scale * width) / 2, max(0, image.height - scale * height) / 2
        box = (left, top, image.width - left, image.height - top)
    # Formats without reduced decoding get the same shortcut from a box filter.
    gap = 2.0 if preprocessing.reduced_decoding else None
    return np.asarray(image.resize(size, Image.Resampling[preprocessing.interpolation.upper()], box, gap))
