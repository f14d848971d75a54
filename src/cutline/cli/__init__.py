"""The `cutline` program. Commands import the library inside their functions, to keep start-up short."""

import sys

import click

from cutline.cli.bulk import bulk
from cutline.cli.caption import caption
from cutline.cli.compare import compare
from cutline.cli.detect import detect
from cutline.cli.evaluate import evaluate
from cutline.cli.export import export
from cutline.cli.importing import import_checkpoint
from cutline.cli.score import score
from cutline.cli.serve import serve
from cutline.cli.train import train
from cutline.console import say
from cutline.data.metadata import tolerate_metadata
from cutline.errors import CutlineError, UsageError

app = click.Group(
    commands=[caption, train, evaluate, score, import_checkpoint, detect, compare, export, serve, bulk],
    help="Caption photos, train captioners, score captions.",
)


def main() -> None:
    tolerate_metadata()
    try:
        app(prog_name="cutline")
    except (CutlineError, OSError) as error:
        say(f"cutline: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
