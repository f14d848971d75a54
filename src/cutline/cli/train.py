"""`cutline train`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from cutline.cli.options import PATH, device_option, read_settings


@click.command()
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--output", metavar="DIR", required=True, type=PATH, help="The model folder to write or continue.")
@click.option("--images", metavar="DIR", type=PATH, help="Where the images, or their precomputed features, are.")
@click.option("--val", metavar="DATA", type=PATH, help="Validation data. Default: the data's own, or split off.")
@click.option(
    "--exclude", metavar="DATA", multiple=True, type=PATH, help="Keep its val and test images from a detector."
)
@click.option(
    "--recipe",
    metavar="NAME|FILE",
    default="fine-tune",
    help="fine-tune (the default), self-critical, clip-captioner, grit, grit-small and more, or a TOML file.",
)
@click.option("--from", "start", metavar="M", help="The model folder to begin from. Default: as the recipe says.")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Override a recipe key, as in epochs=3.")
@device_option
def train(data: tuple[Path, ...], settings: tuple[str, ...], **options: Any) -> None:
    """Train a captioner, or a detector, on your own images. Repeat the command to continue a run that was stopped."""
    from cutline.training import api

    summary = api.train(data, settings=read_settings(settings), **options)
    if os.environ.get("RANK", "0") == "0":
        click.echo(summary)
    if summary.left_out and "RANK" not in os.environ:  # torchrun takes any other status for a crash, and may restart.
        sys.exit(1)
