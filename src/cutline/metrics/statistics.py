"""What every metric hands back."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cutline.metrics.arrays import Array


class Statistics(NamedTuple):
    """Numbers for each candidate, and the formula that turns their sum over any set of images into scores.

    So the corpus, a domain, a resampled corpus and a single image are all scored alike, from the same numbers.
    """

    table: Array  # (images * systems, columns)
    formula: Callable[[Array], dict[str, Array]]  # (..., columns) to fractions of shape (...) by name
    signature: str = ""


def averaged(scores: dict[str, Array], signature: str = "") -> Statistics:
    """For metrics whose corpus score is the mean of the images' scores."""
    names, columns = list(scores), list(scores.values())

    def means(sums: Array) -> dict[str, Array]:
        return {name: sums[..., column] / sums[..., -1] for column, name in enumerate(names)}

    return Statistics(np.column_stack([*columns, np.ones(len(columns[0]))]), means, signature)


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, or 0 where the denominator is 0."""
    return np.divide(numerator, denominator, out=np.zeros(np.shape(numerator)), where=denominator != 0)
