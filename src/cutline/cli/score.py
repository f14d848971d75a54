"""`cutline score`, and the options and output that `cutline evaluate` shares with it."""

import atexit
import gc
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cutline.console import say
from cutline.metrics.options import METRICS, Options

if TYPE_CHECKING:
    from cutline.metrics.report import Report

SplitOption = Annotated[str | None, typer.Option(metavar="S", help="The part of the data: train, val, test or all.")]
MetricsOption = Annotated[
    str | None, typer.Option(metavar="LIST", help=f"Some of {','.join(METRICS)}. Default: the first four.")
]
LanguageOption = Annotated[
    str | None, typer.Option(metavar="L", help="The captions' language, such as de or zh. Default: English.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON with unrounded scores.")]
PerImageOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write each image's caption and scores to a .csv or .jsonl file.")
]
ConfidenceOption = Annotated[bool, typer.Option("--confidence", help="Add 95% bootstrap intervals.")]


def score(
    results: Annotated[
        list[Path],
        typer.Argument(metavar="RESULTS...", help="Files of captions. Later ones are tested against the first."),
    ],
    references: Annotated[Path | None, typer.Option(metavar="DATA", help="The reference captions.")] = None,
    split: SplitOption = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="The images' folder. Adds CLIPScore.")] = None,
    metrics: MetricsOption = None,
    language: LanguageOption = None,
    as_json: JsonOption = False,
    per_image: PerImageOption = None,
    confidence: ConfidenceOption = False,
    resamples: Annotated[int, typer.Option(metavar="N", help="For intervals and paired tests.")] = Options.resamples,
    seed: Annotated[int, typer.Option(metavar="N", help="For intervals and paired tests.")] = Options.seed,
    bert_model: Annotated[str, typer.Option(metavar="M", help="BERTScore's encoder.")] = Options.bert_model,
    bert_layer: Annotated[int | None, typer.Option(metavar="N", help="Default: the usual one for the model.")] = None,
    spice_jar: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the one in pycocoevalcap.")] = None,
    device: Annotated[str, typer.Option(metavar="D", help="Where CLIPScore and BERTScore run.")] = Options.device,
) -> None:
    """Score captions against references."""
    # The run's many small objects live to its end. Searching them for cycles, on the way and at exit, is wasted time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    from cutline.metrics.presentation import check_per_image_path
    from cutline.metrics.result_files import score_files

    options = Options(metrics, language, confidence, resamples, seed, bert_model, bert_layer, spice_jar, device)
    if per_image:
        check_per_image_path(per_image, [*results, *filter(None, [references])])
    show(score_files(results, references, split, images, options), as_json, per_image)


def show(reports: Mapping[str, "Report"], as_json: bool, per_image: Path | None) -> None:
    from cutline.metrics import presentation

    for note in next(iter(reports.values())).notes:
        say(note)
    typer.echo(presentation.as_json(reports) if as_json else presentation.as_table(reports))
    if per_image:
        presentation.write_per_image(reports, per_image)
