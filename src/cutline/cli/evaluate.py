"""`cutline evaluate`."""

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
from cutline.cli.score import (
    ConfidenceOption,
    JsonOption,
    LanguageOption,
    MetricsOption,
    PerImageOption,
    SplitOption,
    show,
)
from cutline.console import say
from cutline.metrics.options import Options


def evaluate(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Images with reference captions.")],
    split: SplitOption = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="The images' folder.")] = None,
    metrics: MetricsOption = None,
    language: LanguageOption = None,
    as_json: JsonOption = False,
    per_image: PerImageOption = None,
    confidence: ConfidenceOption = False,
    model: ModelOption = None,
    beam: BeamOption = None,
    no_repeat_ngram: NoRepeatNgramOption = 0,
    precision: PrecisionOption = Precision.AUTO,
    device: DeviceOption = "auto",
) -> None:
    """Caption a data set's test images and score the captions."""
    from cutline.data.annotations import read_annotations
    from cutline.data.splits import select_split
    from cutline.metrics.evaluation import evaluable, evaluate_records
    from cutline.metrics.presentation import check_per_image_path

    options = Options(metrics, language, confidence, device=device)
    model_name = one_model(model)
    if per_image:
        check_per_image_path(per_image, [data])
    records, split_name = select_split(read_annotations(data, images), split)
    records = evaluable(records, options)
    say(f"Evaluating on {f'the {split_name} split' if split_name else 'all the data'}: {len(records):,} images")

    captioner = cutline.load(model_name, precision=precision.value, device=device)
    report = evaluate_records(
        records, partial(captioner.caption_many, beam=beam, no_repeat_ngram=no_repeat_ngram), options
    )
    decoding = f"beam:{beam or 'default'}" + (f",no-repeat={no_repeat_ngram}" if no_repeat_ngram else "")
    report.signature = f"model:{captioner.fingerprint}|{decoding}|split:{split_name or 'all'}|{report.signature}"
    show({model_name or "built-in": report}, as_json, per_image)
    raise typer.Exit(1 if len(report.ids) < len(records) else 0)
