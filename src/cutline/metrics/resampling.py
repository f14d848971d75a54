"""How much a score owes to the choice of images: bootstrap intervals and paired tests.

Both reweigh the images' statistics, so CIDEr-D's n-gram weights stay those of the whole set.
"""

from collections.abc import Callable, Iterator

import numpy as np

from cutline.metrics.arrays import Array, batches

Formula = Callable[[Array], dict[str, Array]]

_DRAWS_PER_BLOCK = 1 << 19


def bootstrap_intervals(table: Array, formula: Formula, resamples: int, seed: int) -> dict[str, Array]:
    """The middle 95% of each score over sets of images drawn with replacement. `table` is (images, columns)."""
    images, sums = len(table), []
    for draws in _draws(images, images, resamples, seed):
        draws += np.arange(len(draws))[:, None] * images
        sums.append(np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape) @ table)
    return {name: np.percentile(scores, [2.5, 97.5]) for name, scores in formula(np.concatenate(sums)).items()}


def paired_p_values(first: Array, second: Array, formula: Formula, resamples: int, seed: int) -> dict[str, float]:
    """Two-sided approximate randomization: how often swapping captions at random gives a gap at least as large."""
    difference = second - first
    swapped = [draws @ difference for draws in _draws(2, len(first), resamples, seed)]
    moved = np.concatenate([np.zeros_like(first[:1]), *swapped])  # Row 0 swaps nothing: it is the observed gap.
    one, other = formula(first.sum(axis=0) + moved), formula(second.sum(axis=0) - moved)
    gaps = {name: abs(one[name] - other[name]) for name in one}
    return {name: float(np.mean(gap >= gap[0] * (1 - 1e-9) - 1e-15)) for name, gap in gaps.items()}


def _draws(choices: int, images: int, resamples: int, seed: int) -> Iterator[Array]:
    """(some resamples, images) numbers below `choices`."""
    generator = np.random.default_rng(seed)
    for block in batches(np.full(resamples, images), _DRAWS_PER_BLOCK):
        yield generator.integers(choices, size=(block.stop - block.start, images))
