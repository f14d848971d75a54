"""The `cutline` program. Commands import the library inside their functions, to keep start-up short."""

import os
import signal
import sys

import click

from cutline import __version__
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
from cutline.errors import CutlineError, UsageError, reason_of
from cutline.inference.halving import must_fit

app = click.Group(
    commands=[caption, train, evaluate, score, import_checkpoint, detect, compare, export, serve, bulk],
    help="Caption photos, train captioners, score captions.",
)
click.version_option(__version__)(app)


class _Terminated(BaseException):
    """SIGTERM, which is how schedulers and containers stop a job."""


def main() -> None:
    tolerate_metadata()
    earlier = signal.signal(signal.SIGTERM, _unwind)
    try:
        with must_fit("the job"):
            app(prog_name="cutline")
    except _Terminated:
        signal.raise_signal(signal.SIGTERM)  # Work is saved and closed; now end as the sender expects.
        sys.exit(128 + signal.SIGTERM)  # A container's first process outlives that signal.
    except (CutlineError, OSError, MemoryError) as error:
        say(f"cutline: {reason_of(error)}")
        _abandon_unwritable_output()
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _unwind(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    raise _Terminated


def _abandon_unwritable_output() -> None:
    """Python would try again as it exits, report that too, and change the exit status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
