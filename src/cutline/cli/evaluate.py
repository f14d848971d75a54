"""`cutline evaluate`."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

import cutline
from cutline.cli.options import PATH, model_options, scoring_options
from cutline.cli.score import show
from cutline.console import say
from cutline.metrics.options import Options


@click.command()
@click.argument("data", type=PATH)
@click.option("--images", metavar="DIR", type=PATH, help="The images' folder.")
@scoring_options
@click.option("--report", "page", metavar="FILE", type=PATH, help="Write an HTML page with the best and worst images.")
@model_options
def evaluate(
    data: Path,
    images: Path | None,
    split: str | None,
    as_json: bool,
    per_image: Path | None,
    page: Path | None,
    models: tuple[str, ...],
    beam: int | None,
    no_repeat_ngram: int,
    collapse_repeats: bool,
    precision: str,
    accelerate: str,
    **settings: Any,
) -> None:
    """Caption a data set's test images and score the captions."""
    from cutline.data.annotations import read_annotations
    from cutline.data.splits import select_split
    from cutline.metrics.evaluation import evaluable, evaluate_records
    from cutline.metrics.presentation import check_output_path, check_per_image_path

    if page:
        check_output_path("--report", (".html", ".htm"), page, [data])
        settings["confidence"] = True
    options = Options(**settings)
    if per_image:
        check_per_image_path(per_image, [data])
    records, split_name = select_split(read_annotations(data, images), split)
    records = evaluable(records, options)
    say(f"Evaluating on {f'the {split_name} split' if split_name else 'all the data'}: {len(records):,} images")
    if models and not split_name:
        say("The data has no test part. If the model was trained on any of these images, its scores are too high.")

    captioner = cutline.load(models, precision=precision, device=options.device, accelerate=accelerate)
    report = evaluate_records(
        records,
        partial(captioner.caption_many, beam=beam, no_repeat_ngram=no_repeat_ngram, collapse_repeats=collapse_repeats),
        options,
    )
    decoding = f"precision:{captioner.precision}|beam:{beam or captioner.beam}"
    decoding += f",no-repeat={no_repeat_ngram}" if no_repeat_ngram else ""
    decoding += ",collapse-repeats" if collapse_repeats else ""
    report.signature = f"model:{captioner.fingerprint}|{decoding}|split:{split_name or 'all'}|{report.signature}"
    name = "+".join(models) or "built-in"
    show({name: report}, as_json, per_image)
    if page:
        from cutline.study.folder import write_text
        from cutline.study.page import model_page

        write_text(page, model_page(name, data.name + (f", {split_name} split" if split_name else ""), records, report))
    sys.exit(1 if len(report.ids) < len(records) else 0)
