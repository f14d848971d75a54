"""Which examples each step takes. That follows from the seed and the step's number alone, so a run can resume."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cutline.training.objective import Objective
from cutline.training.recipe import Stage


class Pass(NamedTuple):
    objective: Objective
    examples: np.ndarray

    @property
    def weight(self) -> float:
        return float(self.objective.weights[self.examples].sum())


class Batches:
    """An endless series of shuffled epochs over one objective's examples."""

    def __init__(self, objective: Objective, captions: float, pass_size: int, seed: Sequence[int]) -> None:
        self.objective, self.seed, self.count = objective, seed, len(objective.lengths)
        self.size = min(self.count, max(1, round(captions / objective.captions_per_example)))
        self.pass_size = max(1, round(pass_size / objective.captions_per_example))
        self._epoch, self._order = -1, np.zeros(0, int)

    def steps(self, stage: Stage) -> int:
        steps = max(math.ceil(stage.epochs * self.count / self.size), stage.min_steps)
        return min(steps, stage.max_steps or steps)

    def passes(self, step: int, at_least: int) -> list[Pass]:
        examples = np.array([self._example(place) for place in range(step * self.size, (step + 1) * self.size)])
        examples = examples[np.argsort(self.objective.lengths[examples], kind="stable")]
        count = min(self.size, max(at_least, math.ceil(self.size / self.pass_size)))
        return [Pass(self.objective, part) for part in np.array_split(examples, count)]

    def _example(self, place: int) -> int:
        epoch, index = divmod(place, self.count)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, np.random.default_rng([*self.seed, epoch]).permutation(self.count)
        return int(self._order[index])
