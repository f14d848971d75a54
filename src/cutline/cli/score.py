"""`cutline score`, and the output that `cutline evaluate` shares with it."""

import atexit
import gc
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cutline.cli.options import PATH, device_option, scoring_options
from cutline.console import say
from cutline.metrics.options import Options

if TYPE_CHECKING:
    from cutline.metrics.report import Report


@click.command()
@click.argument("results", nargs=-1, required=True, type=PATH)
@click.option("--references", metavar="DATA", type=PATH, help="The reference captions.")
@click.option("--images", metavar="DIR", type=PATH, help="The images' folder. Adds CLIPScore.")
@scoring_options
@click.option("--resamples", metavar="N", default=Options.resamples, help="For intervals and paired tests.")
@click.option("--seed", metavar="N", default=Options.seed, help="For intervals and paired tests.")
@click.option("--bert-model", metavar="M", default=Options.bert_model, help="BERTScore's encoder.")
@click.option("--bert-layer", metavar="N", type=int, help="Default: the usual one for the encoder.")
@click.option("--spice-jar", metavar="FILE", type=PATH, help="Default: the one in pycocoevalcap.")
@device_option
def score(
    results: tuple[Path, ...],
    references: Path | None,
    images: Path | None,
    split: str | None,
    as_json: bool,
    per_image: Path | None,
    **settings: Any,
) -> None:
    """Score captions against references. Each file of RESULTS after the first is tested against the first."""
    # The run's many small objects live to its end. Searching them for cycles, on the way and at exit, is wasted time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    from cutline.metrics.presentation import check_per_image_path
    from cutline.metrics.result_files import score_files

    options = Options(**settings)
    if per_image:
        check_per_image_path(per_image, [*results, *filter(None, [references])])
    show(score_files(results, references, split, images, options), as_json, per_image)


def show(reports: Mapping[str, "Report"], as_json: bool, per_image: Path | None) -> None:
    from cutline.metrics import presentation

    for note in next(iter(reports.values())).notes:
        say(note)
    click.echo(presentation.as_json(reports) if as_json else presentation.as_table(reports))
    if per_image:
        presentation.write_per_image(reports, per_image)
