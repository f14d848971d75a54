"""What the loop needs from a way of training."""

from typing import Protocol

import numpy as np
from torch import Tensor


class Objective(Protocol):
    """It holds a list of examples, each of one image, and is given indexes into that list."""

    captions_per_example: float
    lengths: np.ndarray  # (examples,) Those of like length share a pass.
    weights: np.ndarray  # (examples,) A step's summed loss is divided by the sum of these.

    def __call__(self, examples: np.ndarray) -> tuple[Tensor, dict[str, float]]:
        """The summed loss, and other sums to log, which are divided by the same weights."""
