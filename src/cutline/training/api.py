"""`cutline.train`. It checks what it can before torch is imported."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cutline.errors import UsageError, require_extra
from cutline.training.recipe import read_recipe

if TYPE_CHECKING:
    from cutline.training.summary import Summary

Location = str | os.PathLike[str]


def train(
    data: Location | Sequence[Location],
    *,
    output: Location,
    images: Location | None = None,
    val: Location | None = None,
    recipe: Location = "fine-tune",
    start: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> "Summary":
    """Train a captioner into the model folder `output`, or continue the run that is there.

    `start` is the model to begin from, and `settings` overrides the recipe by dotted key.
    """
    require_extra("torch", "training", "torch", "timm", "open_clip", "matplotlib", "onnxscript", "array_api_compat")
    chosen = read_recipe(recipe, {**(settings or {}), **({"start": start} if start else {})})
    if chosen.tensorboard:
        require_extra("tensorboard", "tensorboard = true", "tensorboard")
    sources = [Path(source) for source in ([data] if isinstance(data, str | os.PathLike) else data)]
    if not sources:
        raise UsageError("give at least one data set to train on")

    from cutline.training.output import Output
    from cutline.training.run import run

    return run(
        sources, Path(val) if val else None, Path(images) if images else None, Output(Path(output)), chosen, device
    )
