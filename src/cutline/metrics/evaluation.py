"""Caption a data set's images, and score the captions."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from cutline.console import progress, say
from cutline.data.records import Record
from cutline.data.results import count_with_examples
from cutline.errors import CutlineError
from cutline.inference.results import Caption, Failure
from cutline.metrics.options import Options
from cutline.metrics.report import Report
from cutline.metrics.result_files import score_records
from cutline.metrics.selection import select_metrics

_FAILURES_SHOWN = 20


def evaluable(records: Sequence[Record], options: Options) -> list[Record]:
    """The records that have references. Whatever would stop the scoring is refused now, before the slow captioning."""
    select_metrics(options, options.language_code() or "en", has_references=True, has_images=True)
    captioned = [record for record in records if record.captions]
    if not captioned:
        raise CutlineError(f"none of the {len(records):,} images has a reference caption: choose another --split")
    if not any(record.image and record.image.exists() for record in captioned):
        expected = count_with_examples([str(record.image or record.id) for record in captioned], "image")
        raise CutlineError(f"found none of the {expected}: give their folder with --images")
    if len(captioned) < len(records):
        bare = [record.id for record in records if not record.captions]
        say(f"Left out for having no reference caption: {count_with_examples(bare, 'image')}")
    return captioned


def evaluate_records(
    records: Sequence[Record], caption_many: Callable[[list[Path]], Iterable[Caption | Failure]], options: Options
) -> Report:
    """Images that cannot be read are reported and left out; the report's `ids` tell which were scored."""
    captions, failures = {}, 0
    with progress("Captioning", len(records)) as advance:
        results = caption_many([record.image or Path(record.id) for record in records])
        for record, result in zip(records, results, strict=True):
            if isinstance(result, Caption):
                captions[record.id] = result.text
            elif (failures := failures + 1) <= _FAILURES_SHOWN:
                say(f"{result.path}: {result.error}")
            advance(1)
    if failures:
        say(f"{failures:,} of the {len(records):,} images could not be read")
    with_images = "clip_score" in (options.named_metrics() or ())
    reports = score_records({"the model": captions}, records, options, with_references=True, with_images=with_images)
    return reports["the model"]
