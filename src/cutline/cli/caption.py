"""`cutline caption`."""

import sys
import warnings
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import cutline
from cutline.cli.options import (
    BeamOption,
    DeviceOption,
    ModelOption,
    NoRepeatNgramOption,
    Precision,
    PrecisionOption,
    one_model,
)
from cutline.console import say
from cutline.errors import UsageError


class FormatName(StrEnum):
    TEXT = "text"
    JSONL = "jsonl"
    CSV = "csv"
    COCO = "coco"


def caption(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="Images, folders to search, or - for a list on standard input."),
    ] = None,
    model: ModelOption = None,
    format: Annotated[FormatName | None, typer.Option(help="Default: by the extension of --output, or text.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to FILE; a rerun continues it.")
    ] = None,
    sidecar: Annotated[bool, typer.Option("--sidecar", help="Write photo.txt beside photo.jpg.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results, edits included.")] = False,
    beam: BeamOption = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="Give the N best distinct captions.")] = 1,
    no_repeat_ngram: NoRepeatNgramOption = 0,
    precision: PrecisionOption = Precision.AUTO,
    device: DeviceOption = "auto",
    null: Annotated[bool, typer.Option("--null", help="Standard input is separated by zero bytes.")] = False,
) -> None:
    """Caption images."""
    from cutline.batch.job import run_job

    if not paths and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("give images or folders to caption, or pipe in a list of them")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # Pillow's remarks on broken metadata name no file.
    captioner = cutline.load(one_model(model), precision=precision.value, device=device)
    caption_many = partial(captioner.caption_many, beam=beam, top=top, no_repeat_ngram=no_repeat_ngram)
    caption_many([])  # Checks the options before any file is touched.
    tally = run_job(
        paths or ["-"],
        caption_many,
        captioner.fingerprint,
        format_name=format,
        output=output,
        sidecar=sidecar,
        overwrite=overwrite,
        top=top,
        null_separated=null,
    )
    say(str(tally))
    raise typer.Exit(1 if tally.failed else 0)
