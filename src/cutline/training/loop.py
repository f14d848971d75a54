"""The one training loop: it runs each stage from where the checkpoint stands."""

import time
from collections import Counter
from datetime import timedelta

import msgspec
import torch
from torch import Tensor

from cutline.console import progress as progress_bar
from cutline.data.records import Record
from cutline.errors import CutlineError
from cutline.model.whole import Model
from cutline.training.batches import Batches
from cutline.training.checkpoint import Checkpoint
from cutline.training.cross_entropy import CrossEntropy
from cutline.training.dataset import Dataset
from cutline.training.feeds import Feeds
from cutline.training.log import Log
from cutline.training.objective import Objective
from cutline.training.output import Output
from cutline.training.recipe import Recipe, Stage
from cutline.training.self_critical import SelfCritical
from cutline.training.stepper import Stepper
from cutline.training.team import Team
from cutline.training.validation import Scores, validate

CHECKPOINT_SECONDS = 60.0
_DRAWING_SECONDS = 120.0
_LOG_ROWS_PER_STAGE = 100


class Loop:
    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        dataset: Dataset,
        checkpoint: Checkpoint,
        output: Output,
        team: Team,
        dtype: torch.dtype,
    ) -> None:
        self.model, self.recipe, self.dataset, self.output, self.team = model, recipe, dataset, output, team
        self.checkpoint, self.progress, self.dtype = checkpoint, checkpoint.progress, dtype
        self.feeds = Feeds(model, team.device, dtype)
        self.log = Log(output.path, self.progress.log, tensorboard=recipe.tensorboard) if team.leads else None

    def run(self) -> None:
        for index, (name, stage) in enumerate(self.recipe.stages.items()):
            if name not in self.progress.done and stage.epochs and self.dataset.part(stage.data):
                try:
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
        stepper = self._stepper(stage, seed)
        stepper.optimizers.restore(checkpoint.optimizer)
        if progress.stage is None:
            progress.stage, progress.floor, progress.finished = name, progress.best, False
            self._log_scores(progress.best)
        steps, first = stepper.steps, progress.step
        self.team.say(f"Stage {name}: {steps:,} steps" + (f", continuing after step {first:,}." if first else "."))

        began = saved = drawn = time.monotonic()
        figures, counted = Counter[str](), 0
        with progress_bar(f"Stage {name}", steps, shown=self.team.leads) as advance:
            advance(first)
            while progress.step < steps:
                figures.update(stepper(progress.step))
                progress.step, counted = progress.step + 1, counted + 1
                advance(1)
                if _is_due(progress.step, steps, _LOG_ROWS_PER_STAGE):
                    shares = self.team.gather(figures)
                    rate = stage.learning_rate * stepper.optimizers.rate_share(progress.step - 1)
                    means = {key: sum(share[key] for share in shares) / counted for key in figures}
                    self._log({**means, "learning_rate": rate})
                    figures, counted = Counter[str](), 0
                improved = False
                if _is_due(progress.step, steps, stage.validations):
                    left = (time.monotonic() - began) / (progress.step - first) * (steps - progress.step)
                    improved = self._judge(stage, f"{progress.step:,}/{steps:,}, {timedelta(seconds=round(left))} left")
                if time.monotonic() - drawn > _DRAWING_SECONDS:
                    self._draw()
                    drawn = time.monotonic()
                if improved or time.monotonic() - saved > CHECKPOINT_SECONDS:
                    checkpoint.weights, checkpoint.optimizer = self.model.weights(), stepper.optimizers.state()
                    self._save(publish=improved)
                    saved = time.monotonic()

        self._draw()
        progress.done.append(name)
        progress.stage, progress.step, checkpoint.weights, checkpoint.optimizer = None, 0, {}, {}
        self._save(publish=False)

    def _draw(self) -> None:
        if self.log:
            self.log.draw()

    def _stepper(self, stage: Stage, seed: tuple[int, ...]) -> Stepper:
        dataset = self.dataset
        mixed = dataset.part("captions") if stage.caption_share else []
        stand_ins = stage.data == "captions" or bool(mixed) or not all(record.file for record in dataset.val)
        self.feeds.fit_summary(dataset.part("images"), bridge=stand_ins)
        share = stage.caption_share if mixed else 0
        batches = [
            Batches(self._objective(stage, records), part * stage.batch_size, stage.pass_size, (*seed, index))
            for index, (records, part) in enumerate([(dataset.part(stage.data), 1 - share), (mixed, share)])
            if records
        ]
        return Stepper(self.model, stage, batches, self.team, self.dtype, seed)

    def _objective(self, stage: Stage, records: list[Record]) -> Objective:
        feed = self.feeds.of(records, stage)
        if stage.objective == "self_critical":
            return SelfCritical(self.model, records, feed, stage)
        return CrossEntropy(self.model, records, feed, stage.label_smoothing)

    def _judge(self, stage: Stage, position: str) -> bool:
        """Validate, and make the present weights the best if they are."""
        progress, scores, message = self.progress, None, f"  step {position}"
        if val := self.dataset.val:
            plain = msgspec.structs.replace(stage, mirror=False, rand_augment=False, noise=1)
            scores = validate(self.model, val, self.feeds.of(val, plain), self.team, self.dtype)
            self._log_scores(scores)
            message += f": val CIDEr-D {scores.cider:.1f}, loss {scores.loss:.3f}"
            message += "" if scores.dangling is None else f", {scores.dangling:.1f}% dangling"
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
            figures = {"val_cider": scores.cider, "val_loss": scores.loss, "val_dangling": scores.dangling}
            self._log({name: value for name, value in figures.items() if value is not None})

    def _log(self, figures: dict[str, float]) -> None:
        if self.log:
            self.log.add({"stage": self.progress.stage, "step": self.progress.step, **figures})


def beats(scores: Scores, best: Scores | None, floor: Scores | None, keep: str) -> bool:
    if best is None or keep == "last":
        return True
    if keep == "cider":
        return scores.cider > best.cider
    # On a few images the loss ranks weights more steadily than CIDEr, but captions must not get worse.
    return scores.loss < best.loss and (floor is None or scores.cider >= floor.cider)


def snapshot(model: Model) -> dict[str, Tensor]:
    return {name: weight.detach().to("cpu", copy=True).contiguous() for name, weight in model.weights().items()}


def _is_due(step: int, steps: int, times: int) -> bool:
    """True at `times` evenly spaced steps, the last among them."""
    return step * times // steps > (step - 1) * times // steps
