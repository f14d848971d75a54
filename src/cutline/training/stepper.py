"""One training step: gradients added up over passes and processes, then an update."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from cutline.errors import UsageError
from cutline.inference.halving import Halving, must_fit
from cutline.model.devices import autocast
from cutline.model.whole import AnyModel
from cutline.training.batches import Batches, Pass
from cutline.training.learning_parts import backbone_parts, prepare
from cutline.training.optimizers import Optimizers
from cutline.training.recipe import Stage
from cutline.training.team import Team


class _Loss(nn.Module):
    """DistributedDataParallel must see the whole forward pass as one call of one module."""

    def __init__(self, trained: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.trained = nn.ParameterList(trained)

    def forward(self, work: Pass) -> tuple[Tensor, dict[str, float]]:
        return work.objective(work.examples)


class Stepper:
    def __init__(
        self, model: AnyModel, stage: Stage, batches: list[Batches], team: Team, dtype: torch.dtype, seed: Sequence[int]
    ) -> None:
        """The first of `batches` sets the number of steps; any others are mixed into each of them."""
        self.model, self.batches, self.team, self.dtype, self.seed = model, batches, team, dtype, seed
        self.steps, self.pass_size = batches[0].steps(stage), stage.pass_size
        self.halving = Halving("free some of it, or try --set gradient_checkpointing=true")
        prepare(model, stage)
        backbone_learns = bool(backbone_parts(model, stage))
        if stage.objective == "detection" and not backbone_learns:
            raise UsageError("with learning rates of 0 a detector learns nothing; raise learning_rate")
        self.optimizers = Optimizers(model, stage, self.steps)
        self.learning = nn.ModuleList([model.network, *[model.backbone] * backbone_learns])  # type: ignore[list-item]
        self.loss: nn.Module = _Loss(self.optimizers.weights)
        if team.size > 1:
            # Captions alone leave out the grid stream, and a backbone may have a head that nothing reads.
            some_unused = backbone_learns or len(getattr(model.network, "streams", ())) > 1
            self.loss = DistributedDataParallel(self.loss, find_unused_parameters=some_unused)

    def __call__(self, step: int) -> dict[str, float]:
        """This process's share of the step's figures. Raises FloatingPointError if the loss is not finite."""
        # Never fewer than two passes, so that two processes reproduce one whatever the batch size.
        passes = [work for batches in self.batches for work in batches.passes(step, at_least=max(2, self.team.size))]
        self.learning.train()
        figures = self._alone(step, passes) if self.team.size == 1 else self._in_team(step, passes)
        self.learning.eval()
        self.optimizers.step(step)
        return figures

    def _alone(self, step: int, passes: list[Pass]) -> dict[str, float]:
        while True:
            pieces = [piece for work in passes for piece in _split(work, self.halving.most)]
            with self.halving.attempt(max(len(piece.examples) for piece in pieces)):
                return self._add_gradients(step, pieces)
            self.loss.zero_grad()  # A backward pass that broke off has added to some of them, so the step starts again.

    def _in_team(self, step: int, passes: list[Pass]) -> dict[str, float]:
        """The processes exchange gradients during the backward pass, so one of them cannot start again."""
        lower = f"--set pass_size={max(1, self.pass_size // 2)}"
        with must_fit("a pass", f"several processes cannot halve it as they go, so repeat the command with {lower}"):
            return self._add_gradients(step, passes)

    def _add_gradients(self, step: int, passes: list[Pass]) -> dict[str, float]:
        team, figures = self.team, Counter[str]()
        weight = max(1, sum(work.weight for work in passes))
        own = range(team.rank, len(passes), team.size)
        for index in own or [0]:  # A process with nothing to do still takes part in the exchange.
            # Dropout and noise depend on the pass, not on the process that runs it or on what ran before.
            seed_generators(*self.seed, step, index)
            is_last = index + team.size >= len(passes) or not own
            with nullcontext() if is_last or team.size == 1 else self.loss.no_sync():  # type: ignore[operator]
                with autocast(team.device, self.dtype):
                    loss, sums = self.loss(passes[index])
                (loss * (bool(own) * team.size / weight)).backward()  # The exchange takes the mean over processes.
            figures.update({name: bool(own) * value / weight for name, value in {"loss": loss.item(), **sums}.items()})
        return dict(figures)


def _split(work: Pass, most: int) -> list[Pass]:
    return [Pass(work.objective, part) for part in np.array_split(work.examples, -(-len(work.examples) // most))]


def seed_generators(*numbers: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))
