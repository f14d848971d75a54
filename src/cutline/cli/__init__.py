"""The `cutline` program. Commands import the library inside their functions, to keep start-up short."""

import sys

import typer

from cutline.cli.caption import caption
from cutline.cli.evaluate import evaluate
from cutline.cli.score import score
from cutline.cli.train import train
from cutline.console import say
from cutline.errors import CutlineError, UsageError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def cutline() -> None:
    """Caption photos, train captioners and score captions."""


app.command()(caption)
app.command()(train)
app.command()(evaluate)
app.command()(score)


def main() -> None:
    try:
        app(prog_name="cutline")
    except (CutlineError, OSError) as error:
        say(f"cutline: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
