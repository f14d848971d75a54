"""Score results files against a data set."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cutline.data.annotations import read_annotations
from cutline.data.image_files import find_images
from cutline.data.records import Record
from cutline.data.results import count_with_examples, match_results, name_of, read_results
from cutline.data.splits import select_split
from cutline.data.tables import Row
from cutline.errors import CutlineError, UsageError
from cutline.metrics.options import Options
from cutline.metrics.report import Report
from cutline.metrics.scoring import compare


def score_files(
    results: Sequence[Path], references: Path | None, split: str | None, images: Path | None, options: Options
) -> dict[str, Report]:
    """A report for each results file, under its path."""
    wants_images = "clip_score" in (options.named_metrics() or ["clip_score"] * (images is not None))
    if references is None and (split or not wants_images):
        raise UsageError("give the reference captions with --references, or --images alone for CLIPScore")
    if len(set(results)) < len(results):
        raise UsageError("a results file is given twice: name each system once")
    rows, notes = {}, []
    for path in results:
        rows[path], failed = read_results(path)
        if failed:
            notes.append(
                f"{path} has an error and no caption for {count_with_examples([*map(name_of, failed)], 'image')}"
            )

    if references:
        ids = {None if row.image else row.id for captioned in rows.values() for row in captioned}
        records = [] if wants_images or None in ids else read_annotations(references, images, locate=False)
        if not ids <= {record.id for record in records}:  # File names are needed.
            records = read_annotations(references, images)
    else:
        records = _pictures(rows[results[0]], images)
    chosen, split_name = select_split(records, split)
    noun = "references" if references else "pictures"
    systems = {str(path): match_results(rows[path], records, path, noun, chosen) for path in results}
    if split_name:
        captioned = {id for captions in systems.values() for id in captions}
        splits = {record.split for record in records if record.id in captioned}
        if split is None and len(splits) == 1:
            chosen, split_name = select_split(records, splits.pop() or "all")
        systems = {name: _within(captions, chosen, name, split_name, notes) for name, captions in systems.items()}

    reports = score_records(systems, chosen, options, with_references=references is not None, with_images=wants_images)
    for report in reports.values():
        report.notes[:0] = notes
        report.signature = f"split:{split_name}|" * bool(split_name) + report.signature
    return reports


def score_records(
    systems: Mapping[str, Mapping[str, str]],
    records: Sequence[Record],
    options: Options,
    *,
    with_references: bool,
    with_images: bool,
) -> dict[str, Report]:
    return compare(
        systems,
        {record.id: record.captions for record in records} if with_references else None,
        images={record.id: record.image for record in records} if with_images else None,
        domains={record.id: record.domain for record in records if record.domain},
        **vars(options),
    )


def _pictures(rows: Sequence[Row], folder: Path | None) -> list[Record]:
    """Records without captions: the folder's pictures, or else those that the results name."""
    if folder is None:
        return [Record(name_of(row), (), Path(row.image or name_of(row))) for row in rows]
    if not folder.is_dir():
        raise CutlineError(f"{folder} is not a folder: give --images the folder that holds the images")
    return [Record(path.relative_to(folder).as_posix(), (), path) for path in find_images(folder)]


def _within(
    captions: dict[str, str], records: list[Record], name: str, split: str | None, notes: list[str]
) -> dict[str, str]:
    ids = {record.id for record in records}
    if outside := [id for id in captions if id not in ids]:
        strays = f"{count_with_examples(outside, 'result')} outside the {split} split"
        if len(outside) == len(captions):
            raise CutlineError(f"{name} has only {strays}: choose another --split")
        notes.append(f"{name}: left out {strays}; --split all scores them too")
    return {id: caption for id, caption in captions.items() if id in ids}
