"""The one training loop: it runs each stage from where the checkpoint stands."""

import time
from datetime import timedelta

import torch
from torch import Tensor

from cutline.console import progress as progress_bar
from cutline.errors import CutlineError
from cutline.inference.halving import must_fit
from cutline.model.whole import AnyModel
from cutline.training.checkpoint import Checkpoint
from cutline.training.log import Log
from cutline.training.output import Output
from cutline.training.recipe import Recipe, Stage
from cutline.training.scores import Scores
from cutline.training.stepper import Stepper
from cutline.training.task import Task
from cutline.training.team import Team

CHECKPOINT_SECONDS = 60.0
_MOST_TIME_SAVING = 0.05  # A large model is saved less often.
_DRAWING_SECONDS = 120.0
_LOG_ROWS_PER_STAGE = 100


class Loop:
    def __init__(
        self,
        model: AnyModel,
        recipe: Recipe,
        task: Task,
        checkpoint: Checkpoint,
        output: Output,
        team: Team,
        dtype: torch.dtype,
    ) -> None:
        self.model, self.recipe, self.task, self.output, self.team = model, recipe, task, output, team
        self.checkpoint, self.progress, self.dtype = checkpoint, checkpoint.progress, dtype
        self.log = Log(output.path, self.progress.log, tensorboard=recipe.tensorboard) if team.leads else None

    def run(self) -> None:
        for index, (name, stage) in enumerate(self.recipe.stages.items()):
            if name not in self.progress.done and self.task.has_data(stage):
                try:
                    with must_fit(f"stage {name}"):  # Its weights and optimizer, which no smaller pass would shrink.
                        self._run_stage(name, stage, seed=(self.recipe.seed, index))
                except FloatingPointError as error:
                    kept = (
                        f"{self.output.path} keeps the best weights so far" if self.output.has_model else "none saved"
                    )
                    raise CutlineError(
                        f"the loss is not finite in stage {name}, step {self.progress.step + 1} ({kept}); "
                        "train into a new folder with a lower learning_rate"
                    ) from error

    def _run_stage(self, name: str, stage: Stage, seed: tuple[int, ...]) -> None:
        progress, checkpoint = self.progress, self.checkpoint
        self.model.load_weights(checkpoint.weights or checkpoint.best)
        stepper = Stepper(self.model, stage, self.task.batches(stage, seed), self.team, self.dtype, seed)
        stepper.optimizers.restore(checkpoint.optimizer)
        if progress.stage is None:
            progress.stage, progress.floor, progress.finished = name, progress.best, False
            self._log_scores(progress.best)
        steps, first = stepper.steps, progress.step
        length = f"{steps:,} step{'s' * (steps != 1)}" + " (min_steps)" * (steps == stage.min_steps)
        self.team.say(f"Stage {name}: {length}" + (f", continuing after step {first:,}." if first else "."))

        began = drawn = time.monotonic()
        next_save = began + CHECKPOINT_SECONDS
        with progress_bar(f"Stage {name}", steps, shown=self.team.leads) as advance:
            advance(first)
            while progress.step < steps:
                for share in self.team.gather(stepper(progress.step)):
                    progress.sums |= {key: progress.sums.get(key, 0) + value for key, value in share.items()}
                progress.step, progress.summed = progress.step + 1, progress.summed + 1
                advance(1)
                if _is_due(progress.step, steps, _LOG_ROWS_PER_STAGE):
                    rate = stage.learning_rate * stepper.optimizers.rate_share(progress.step - 1)
                    means = {key: total / progress.summed for key, total in progress.sums.items()}
                    self._log({**means, "learning_rate": rate})
                    progress.sums, progress.summed = {}, 0
                improved = False
                if _is_due(progress.step, steps, stage.validations):
                    left = (time.monotonic() - began) / (progress.step - first) * (steps - progress.step)
                    improved = self._judge(stage, f"{progress.step:,}/{steps:,}, {timedelta(seconds=round(left))} left")
                if time.monotonic() - drawn > _DRAWING_SECONDS:
                    self._draw()
                    drawn = time.monotonic()
                if improved or time.monotonic() > next_save:
                    saving = time.monotonic()
                    checkpoint.weights, checkpoint.optimizer = self.model.weights(), stepper.optimizers.state()
                    self._save(publish=improved)
                    pause = (time.monotonic() - saving) / _MOST_TIME_SAVING if CHECKPOINT_SECONDS else 0
                    next_save = time.monotonic() + max(CHECKPOINT_SECONDS, pause)

        self._draw()
        progress.done.append(name)
        progress.stage, progress.step, checkpoint.weights, checkpoint.optimizer = None, 0, {}, {}
        self._save(publish=False)

    def _draw(self) -> None:
        if self.log:
            self.log.draw()

    def _judge(self, stage: Stage, position: str) -> bool:
        """Validate, and make the present weights the best if they are."""
        progress, message = self.progress, f"  step {position}"
        if scores := self.task.validate(stage, self.team):
            self._log_scores(scores)
            message += f": val {scores}"
        elif not all(weight.isfinite().all() for weight in self.model.weights().values()):
            raise FloatingPointError
        improved = scores is None or beats(scores, progress.best, progress.floor, stage.keep)
        if improved:
            progress.best, progress.best_at = scores, f"stage {progress.stage}, step {progress.step:,}"
            self.checkpoint.best = snapshot(self.model)
        self.team.say(message + (" (kept)" if improved else ""))
        return improved

    def _save(self, *, publish: bool) -> None:
        if self.team.leads:
            self.checkpoint.write(self.output.checkpoint)
            if publish:
                self.output.write_model(self.checkpoint.best, self.progress)

    def _log_scores(self, scores: Scores | None) -> None:
        if scores:
            self._log({f"val_{name}": value for name, value in scores.figures().items()})

    def _log(self, figures: dict[str, float]) -> None:
        if self.log:
            self.log.add({"stage": self.progress.stage, "step": self.progress.step, **figures})


def beats(scores: Scores, best: Scores | None, floor: Scores | None, keep: str) -> bool:
    if best is None or keep == "last":
        return True
    if keep == "cider" or scores.loss is None or best.loss is None:
        return scores.headline > best.headline
    # On a few images the loss ranks weights more steadily than CIDEr, but captions must not get worse.
    return scores.loss < best.loss and (floor is None or scores.headline >= floor.headline)


def snapshot(model: AnyModel) -> dict[str, Tensor]:
    return {name: weight.detach().to("cpu", copy=True).contiguous() for name, weight in model.weights().items()}


def _is_due(step: int, steps: int, times: int) -> bool:
    """True at `times` evenly spaced steps, the last among them."""
    return step * times // steps > (step - 1) * times // steps
