"""`cutline.train`: begin a run or continue one."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec
import torch

from cutline.console import say
from cutline.data.checks import drop_long_captions
from cutline.errors import CutlineError
from cutline.folder.model_folder import BACKBONE_PREFIX, ModelFolder
from cutline.folder.vocabulary import Vocabulary
from cutline.model.devices import fastest_dtype
from cutline.model.whole import Model
from cutline.training.checkpoint import Checkpoint, Progress
from cutline.training.dataset import Dataset, gather
from cutline.training.feeds import Feeds
from cutline.training.loop import Loop, snapshot
from cutline.training.output import Output
from cutline.training.recipe import NEW, Recipe, Stage, flatten
from cutline.training.starting import grown_model, new_model, require_readable
from cutline.training.stepper import seed_generators
from cutline.training.summary import Summary
from cutline.training.team import Team, join_team
from cutline.training.validation import validate

# Settings that may change when a run continues, since the weights do not depend on them.
_FREE = ("tensorboard", "graphs")


def run(
    sources: Sequence[Path], val: Path | None, images: Path | None, output: Output, recipe: Recipe, device: str
) -> Summary:
    with join_team(device) as team, torch.random.fork_rng(devices=[]):
        if team.leads:
            output.require_ours()
        if recipe.start != NEW and not output.checkpoint.exists():
            ModelFolder(recipe.start)  # A mistyped name should not wait for the data check.
        dataset = gather(sources, val, images, recipe)
        digest = dataset.digest()
        _require_work(recipe, dataset)
        dtype = fastest_dtype(team.device) if recipe.precision == "auto" else getattr(torch, recipe.precision)
        with output.locked() if team.leads else nullcontext():
            model = None
            if team.leads:
                output.forget_untrained_run()
                if not output.checkpoint.exists():
                    model = _begin(recipe, dataset, digest, output, Team(team.device), dtype)
            team.gather(None)
            checkpoint = Checkpoint.read(output.checkpoint)
            progress = checkpoint.progress
            _adopt_settings(progress, recipe, digest, output)
            model = model or _rebuild(checkpoint)
            _fit_length_limit(dataset, model, recipe, team)
            if team.leads and progress.best_at and not progress.finished:
                output.write_model(checkpoint.best, progress)  # A kill may have come between checkpoint and model.
            Loop(model.to(team.device), recipe, dataset, checkpoint, output, team, dtype).run()
            if team.leads:
                _finish(checkpoint, recipe, output)
            team.gather(None)
    return Summary(output.path, progress.before, progress.best, progress.best_at, dataset.report.left_out)


def _require_work(recipe: Recipe, dataset: Dataset) -> None:
    stages = [stage for stage in recipe.stages.values() if stage.epochs]
    if not any(dataset.part(stage.data) for stage in stages):
        wanted = " or ".join(dict.fromkeys(stage.data for stage in stages)) or "nothing, as all have 0 epochs"
        raise CutlineError(f"no stage has any training data: the stages take {wanted}\n{dataset.report}")
    used = {stage.data for stage in stages} | {"captions" for stage in stages if stage.caption_share}
    if "captions" not in used and (unused := dataset.part("captions")):
        dataset.notes.append(f"Left out {len(unused):,} records that name no image: no stage trains on captions alone.")
        dataset.train = dataset.part("images")


def _begin(recipe: Recipe, dataset: Dataset, digest: str, output: Output, team: Team, dtype: torch.dtype) -> Model:
    """Write the first checkpoint. From there on a new run and a resumed one are the same."""
    seed_generators(recipe.seed)
    start = None if recipe.start == NEW else ModelFolder(recipe.start)
    original = Model.read(start) if start else None
    model = grown_model(original, recipe, dataset) if original else new_model(recipe, dataset)
    require_readable(model, dataset)
    progress = Progress(_settings(recipe), digest, model.config, model.vocabulary.to_json(), model.new_tokens)
    if original and dataset.val:
        feeds = Feeds(original.to(team.device), team.device, dtype)
        feeds.fit_summary(dataset.part("images"), bridge=not dataset.val[0].file)
        feed = feeds.of(dataset.val, Stage())
        progress.before = validate(original, dataset.val, feed, team, dtype)
        if model.config != original.config:
            # Losses compare only over the same tokens, so the loss to beat is that of the grown model.
            loss = validate(model.to(team.device), dataset.val, feed, team, dtype).loss
            progress.before = msgspec.structs.replace(progress.before, loss=loss)
        progress.best = progress.before
    Checkpoint(progress, {}, snapshot(model)).write(output.checkpoint)
    if start:
        output.copy_model(start)
    return model


def _rebuild(checkpoint: Checkpoint) -> Model:
    owns_backbone = any(name.startswith(BACKBONE_PREFIX) for name in checkpoint.best)
    vocabulary = Vocabulary.from_json(checkpoint.progress.tokenizer)
    model = Model.build(checkpoint.progress.config, vocabulary, owns_backbone=owns_backbone)
    model.new_tokens = checkpoint.progress.new_tokens
    return model


def _settings(recipe: Recipe) -> dict[str, Any]:
    table = msgspec.json.decode(msgspec.json.encode(recipe))
    return dict(flatten(table)) | {"trains_backbone": recipe.trains_backbone}


def _adopt_settings(progress: Progress, recipe: Recipe, digest: str, output: Output) -> None:
    """Stages that have not begun may change. Anything that the weights already depend on may not."""
    remedy = (
        f"Repeat the first command to continue it, or go on from its weights with --from {output.path} --output NEW"
    )
    begun = tuple(f"stages.{name}." for name in (*progress.done, progress.stage) if name)
    settings = _settings(recipe)
    changes = [
        f"{key} was {old!r} and is now {settings.get(key)!r}"
        for key, old in progress.settings.items()
        if settings.get(key) != old and key not in _FREE and (key.startswith(begun) or not key.startswith("stages."))
    ]
    if changes:
        raise CutlineError(f"{output.path} holds a run with other settings: {'; '.join(changes[:3])}. {remedy}")
    if progress.data_digest != digest:
        raise CutlineError(f"{output.path} holds a run on other images or captions. {remedy}")
    progress.settings = settings


def _fit_length_limit(dataset: Dataset, model: Model, recipe: Recipe, team: Team) -> None:
    """The last part of the data check, which needs the vocabulary. Then say what the run has to work with."""
    vocabulary, limit = model.vocabulary, model.config.architecture.max_tokens
    dataset.train = drop_long_captions(dataset.train, vocabulary.count, limit, dataset.report)
    _require_work(recipe, dataset)
    team.say("\n".join([str(dataset.report), *dataset.notes]))
    added = f", {model.new_tokens:,} of them new," if model.new_tokens else ""
    team.say(
        f"Training on {len(dataset.captions()):,} captions and validating on {len(dataset.val):,} images. "
        f"The {len(vocabulary):,} tokens{added} can write every word, in captions of up to {limit} tokens."
    )


def _finish(checkpoint: Checkpoint, recipe: Recipe, output: Output) -> None:
    if recipe.graphs:
        output.add_graphs()
    if checkpoint.progress.finished:
        say(f"The run in {output.path} is already complete.")
        return
    output.write_card(checkpoint.progress)
    checkpoint.progress.finished = True
    checkpoint.write(output.checkpoint)
