"""`cutline train`"""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from cutline.cli.options import DeviceOption
from cutline.errors import UsageError


def train(
    data: Annotated[list[Path], typer.Argument(metavar="DATA...", help="Annotation files or folders, to be mixed.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write, or the run to continue.")],
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the images or their features are.")] = None,
    val: Annotated[Path | None, typer.Option(metavar="DATA", help="Validation data. Default: split off.")] = None,
    recipe: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="fine-tune, self-critical, clip-captioner, builtin or a TOML file.")
    ] = "fine-tune",
    start: Annotated[str | None, typer.Option("--from", metavar="M", help="The model to begin from.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a recipe key, as in epochs=3.")
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Train a captioner on your own images. Repeat the command to continue a run that was stopped."""
    from cutline.training import api

    overrides = dict(map(_setting, settings or ()))
    summary = api.train(
        data, output=output, images=images, val=val, recipe=recipe, start=start, settings=overrides, device=device
    )
    if os.environ.get("RANK", "0") == "0":
        print(summary)
    if summary.left_out:
        raise typer.Exit(1)


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set takes KEY=VALUE, got {text!r}")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:  # A shell strips the quotes from a string.
        return key.strip(), value.strip()
