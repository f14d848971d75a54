"""`cutline.train`: begin a run or continue one."""

from contextlib import nullcontext
from typing import Any

import msgspec
import torch

from cutline.console import say
from cutline.data.boxes import holds_boxes
from cutline.errors import CutlineError, UsageError, require_extra
from cutline.folder.config import DetectorConfig, config_from
from cutline.folder.model_folder import BACKBONE_PREFIX, Folder
from cutline.folder.vocabulary import Vocabulary
from cutline.model.devices import fastest_dtype
from cutline.model.whole import AnyModel, DetectorModel, Model
from cutline.training.caption_task import CaptionTask
from cutline.training.checkpoint import Checkpoint, Progress
from cutline.training.loop import Loop, snapshot
from cutline.training.output import Output
from cutline.training.recipe import NEW, Recipe, Stage, flatten
from cutline.training.stepper import seed_generators
from cutline.training.summary import Summary
from cutline.training.task import Sources, Task
from cutline.training.team import Team, join_team

# Settings that may change when a run continues, since they change the weights by chance at most.
_FREE = ("tensorboard", "graphs", "gradient_checkpointing", "pass_size")


def run(sources: Sources, output: Output, recipe: Recipe, device: str) -> Summary:
    with join_team(device) as team, torch.random.fork_rng(devices=[]):
        if team.leads:
            output.require_ours()
        if recipe.start != NEW and not output.checkpoint.exists():
            Folder(recipe.start)  # A mistyped name should not wait for the data check.
        dtype = fastest_dtype(team.device) if recipe.precision == "auto" else getattr(torch, recipe.precision)
        task = _task(sources, recipe, output, dtype)
        with output.locked() if team.leads else nullcontext():
            model = None
            if team.leads:
                output.forget_untrained_run()
                if not output.checkpoint.exists():
                    model = _begin(recipe, task, output, Team(team.device))
            team.gather(None)
            checkpoint = Checkpoint.read(output.checkpoint)
            progress = checkpoint.progress
            _adopt_settings(progress, recipe, task.digest, output)
            model = (model or _rebuild(checkpoint)).to(team.device)
            task.adopt(model, team)
            # A kill may have come between checkpoint and model.
            behind = not progress.finished and (progress.best_at or (progress.best and not output.has_model))
            if team.leads and (behind or output.lost_weights):
                output.write_model(checkpoint.best, progress)
            Loop(model, recipe, task, checkpoint, output, team, dtype).run()
            if team.leads:
                _finish(checkpoint, recipe, output)
            team.gather(None)
    return Summary(output.path, progress.before, progress.best, progress.best_at, task.report.left_out)


def _task(sources: Sources, recipe: Recipe, output: Output, dtype: torch.dtype) -> Task:
    detects = {stage.objective == "detection" for stage in recipe.stages.values() if stage.epochs}
    boxes = [source for source in sources.data if holds_boxes(source)]
    if not boxes and detects != {True}:
        if sources.exclude:
            raise UsageError("--exclude is for a detector's data; a captioner leaves out its data's val and test parts")
        return CaptionTask(sources, recipe, dtype)
    if True not in detects:
        raise UsageError(f"{boxes[0]} holds boxes, and this recipe has no detection stage; try --recipe grit-small")
    if False in detects and len(boxes) < len(sources.data):
        raise UsageError("train the detector on the boxes first, and then the captioner on the captions, --from it")
    require_extra("detection", "training a detector", "scipy", "faster_coco_eval")
    from cutline.training.box_task import BoxTask

    if progress := output.trained_so_far():  # The starting model may be gone by now.
        return BoxTask(sources, recipe, config_from(progress.config).backbone, dtype)
    return BoxTask(sources, recipe, None if recipe.start == NEW else Folder(recipe.start).config.backbone, dtype)


def _begin(recipe: Recipe, task: Task, output: Output, team: Team) -> AnyModel:
    """Write the first checkpoint. From there on a new run and a resumed one are the same."""
    seed_generators(recipe.seed)
    model, scores, folder = task.start(team)
    text = (model.vocabulary.to_json(), model.new_tokens) if isinstance(model, Model) else ("", 0)
    progress = Progress(_settings(recipe), task.digest, model.config.to_table(), *text, before=scores, best=scores)
    Checkpoint(progress, {}, snapshot(model)).write(output.checkpoint)
    if folder:
        output.copy_model(folder)
    return model


def _rebuild(checkpoint: Checkpoint) -> AnyModel:
    progress = checkpoint.progress
    if isinstance(config := config_from(progress.config), DetectorConfig):
        return DetectorModel(config)
    owns_backbone = any(name.startswith(BACKBONE_PREFIX) for name in checkpoint.best)
    model = Model.build(config, Vocabulary.from_json(progress.tokenizer), owns_backbone=owns_backbone)
    model.new_tokens = progress.new_tokens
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
    # A key that came with a later release has the default that gives the behaviour from before it.
    stages = {name: Stage() for name in (*progress.done, progress.stage) if name} or {"any": Stage()}
    settings, recorded = _settings(recipe), _settings(Recipe(stages)) | progress.settings
    changes = [
        f"{key} was {old!r} and is now {settings.get(key)!r}"
        for key, old in recorded.items()
        if settings.get(key) != old and not key.endswith(_FREE)
        if key.startswith(begun) or not key.startswith("stages.")
    ]
    if changes:
        raise CutlineError(f"{output.path} holds a run with other settings: {'; '.join(changes[:3])}. {remedy}")
    if progress.data_digest != digest:
        raise CutlineError(f"{output.path} holds a run on other images or captions. {remedy}")
    progress.settings = settings


def _finish(checkpoint: Checkpoint, recipe: Recipe, output: Output) -> None:
    if recipe.graphs:
        output.add_graphs()
    if checkpoint.progress.finished:
        Folder(output.path).verify()
        say(f"The run in {output.path} is already complete.")
        return
    output.write_card(checkpoint.progress)
    checkpoint.progress.finished = True
    checkpoint.write(output.checkpoint)
