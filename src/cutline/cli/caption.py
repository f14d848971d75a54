"""`cutline caption`."""

import sys
from functools import partial
from pathlib import Path

import click

import cutline
from cutline.cli.options import PATH, model_options
from cutline.console import say
from cutline.errors import UsageError

# Results name the built-in model so in every release, so that an upgrade does not stop them from being continued.
_BUILT_IN = "61637a7570e6c5bac6751120"


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1)
@click.option(
    "--format", type=click.Choice(["text", "jsonl", "csv", "coco"]), help="Default: by --output's extension, or text."
)
@click.option("--output", "-o", metavar="FILE", type=PATH, help="Write to FILE; a rerun continues it.")
@click.option("--sidecar", is_flag=True, help="Write photo.txt beside photo.jpg.")
@click.option("--xmp", is_flag=True, help="Write the description and alt text in photo.jpg.xmp.")
@click.option("--overwrite", is_flag=True, help="Replace earlier results, edits included.")
@click.option("--top", metavar="N", default=1, help="Give the N best distinct captions.")
@click.option("--null", is_flag=True, help="Standard input is separated by zero bytes.")
@click.option("--images", metavar="DIR", type=PATH, help="The folder that holds an image list's images.")
@click.option("--split", metavar="S", help="The part of an image list: train, val, test or all.")
@model_options
def caption(
    paths: tuple[str, ...],
    format: str | None,
    output: Path | None,
    sidecar: bool,
    xmp: bool,
    overwrite: bool,
    top: int,
    null: bool,
    images: Path | None,
    split: str | None,
    models: tuple[str, ...],
    beam: int | None,
    no_repeat_ngram: int,
    collapse_repeats: bool,
    precision: str,
    device: str,
    accelerate: str,
) -> None:
    """Caption images.

    PATH is an image, a folder to search, - for a list on standard input, or a data set's JSON image list.
    """
    from cutline.batch.job import run_job

    if not paths and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("give images or folders to caption, or pipe in a list of them")
    captioner = cutline.load(models, precision=precision, device=device, accelerate=accelerate)
    caption_many = partial(
        captioner.caption_many, beam=beam, top=top, no_repeat_ngram=no_repeat_ngram, collapse_repeats=collapse_repeats
    )
    caption_many([])  # Checks the options before any file is touched.
    tally = run_job(
        list(paths) or ["-"],
        caption_many,
        captioner.fingerprint if models not in ((), ("builtin",)) else _BUILT_IN,
        format_name=format,
        output=output,
        sidecar=sidecar,
        overwrite=overwrite,
        top=top,
        null_separated=null,
        xmp=xmp,
        images=images,
        split=split,
    )
    say(str(tally))
    sys.exit(1 if tally.failed else 0)
