"""The data of a detector's run: read, checked, split so that nothing held out is trained on, and labelled."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cutline.data.boxes.collecting import Reading
from cutline.data.boxes.formats import read_boxes
from cutline.data.boxes.held_out import as_images, draw_val, excluded_images, showing
from cutline.data.boxes.labels import LabelChoice, with_attributes, with_classes
from cutline.data.boxes.orientation import upright
from cutline.data.boxes.records import BoxData, BoxRecord
from cutline.data.checks import CheckReport, counted, readable
from cutline.data.records import Record
from cutline.data.splits import splits_of_files, val_count
from cutline.data.tables.sources import fitting_memory
from cutline.errors import CutlineError


def gather_boxes(
    sources: Sequence[Path],
    *,
    val: Path | None,
    images: Path | None,
    exclude: Sequence[Path],
    classes: LabelChoice,
    attributes: LabelChoice,
    val_share: float,
    val_max_images: int,
    seed: int,
) -> BoxData:
    if images and not images.is_dir():
        raise CutlineError(f"{images} is not a folder: give the folder that holds the images")
    excluded = {path: excluded_images(path, images) for path in exclude}  # First, since they are quick to read.
    reading = Reading(images)
    report = reading.report
    with fitting_memory(", ".join(map(str, sources))):
        offered, given, test = _read_parts(sources, val, reading)

    notes = [f"Left out {counted(len(test), 'image')} of the data's held-out part."] if test else []
    barred: set[BoxRecord] = set()
    for path, held in excluded.items():
        barred |= (found := showing(offered, held))
        notes.append(_exclusion_note(path, held, len(found)))
    if overlap := showing(offered, as_images([*given, *test])) - barred:
        notes.append(f"Left out {counted(len(overlap), 'training image')} that a val or test part also holds.")
    barred |= overlap
    if offered and len(barred) == len(offered):
        raise CutlineError("nothing is left to train on: all the data is in a val or test part, or is excluded")

    train, held_out = _usable([record for record in offered if record not in barred], report), _usable(given, report)
    del offered
    report.images, report.boxes = len(train) + len(held_out), _box_count(train, held_out)
    if not _box_count(train):
        raise CutlineError(f"none of the training data can be used.\n{report}")
    if (val or given) and not _box_count(held_out):
        raise CutlineError(f"none of {val or given[0].source} can be used.\n{report}")
    if not held_out:
        train, held_out = draw_val(train, val_count(len(train), val_share, val_max_images), seed)

    data = BoxData(train, held_out, (), (), report, notes)
    _choose_classes(data, reading, classes)
    _choose_attributes(data, reading, attributes)
    return data


def _read_parts(sources: Sequence[Path], val: Path | None, reading: Reading) -> list[list[BoxRecord]]:
    """The train, val and test records, each with an id of its own."""
    files: dict[str, list[Path]] = {"train": [], "val": [val] if val else [], "test": []}
    for source, split in zip(sources, splits_of_files(sources), strict=True):
        files["test" if val and split == "val" else split or "train"].append(source)
    parts = [read_boxes(files["train"], reading), read_boxes(files["val"], reading)]
    parts.append(read_boxes(files["test"], Reading(reading.images), boxes_needed=False))
    taken: set[str] = set()
    for records in parts:
        for index, record in enumerate(records):
            while record.id in taken:
                prefix = record.source.stem if record.source else ""
                record = records[index] = replace(record, id=f"{prefix}/{record.id}")
            taken.add(record.id)
    return parts


def _usable(records: Sequence[BoxRecord], report: CheckReport) -> list[BoxRecord]:
    for record in records:
        if record.lost_all_boxes:
            report.unlabelled_images.add(f"{record.origin}: all its boxes are broken")
    return [record for _, record in readable([r for r in records if not r.lost_all_boxes], upright, report)]


def _exclusion_note(path: Path, held: Sequence[Record], count: int) -> str:
    note = f"Excluded {counted(count, 'training image')} found among the {len(held):,} held out by {path}."
    if unknown := sum(not (image.group or (image.image and image.image.is_file())) for image in held):
        note += f" {unknown:,} of those have no COCO or Open Images id and are not on disk, so nothing can match them."
    return note


def _choose_classes(data: BoxData, reading: Reading, choice: LabelChoice) -> None:
    data.classes, places = reading.classes.choose(choice, [record.classes[~record.crowd] for record in data.train])
    before = _box_count(data.train, data.val)
    for records in (data.train, data.val):
        for index, record in enumerate(records):  # In place, so that two copies are never in memory.
            records[index] = with_classes(record, places)
    data.report.boxes = _box_count(data.train, data.val)
    if all(record.crowd.all() for record in data.train):
        examples = ", ".join(map(repr, list(reading.classes.numbers)[:5]))
        remedy = "lower labels.min_count" if choice.names is None else f"list classes of the data, such as {examples}"
        raise CutlineError(f"no training box is in the label set, crowds aside: {remedy}")
    if outside := before - data.report.boxes:
        data.notes.append(f"Left out {counted(outside, 'box')} outside the label set.")
    seen = {number for record in data.train for number in record.classes.tolist()}
    if unseen := [name for number, name in enumerate(data.classes) if number not in seen]:
        data.notes.append(f"No training box shows {counted(len(unseen), 'listed class')}, such as {unseen[0]!r}.")


def _choose_attributes(data: BoxData, reading: Reading, choice: LabelChoice) -> None:
    uses = [record.attributes[:, 1] for record in data.train if record.attributes is not None]
    data.attributes, places = reading.attributes.choose(choice, uses)
    if outside := sum(int((places[numbers] < 0).sum()) for numbers in uses):
        data.notes.append(f"Left out {counted(outside, 'training attribute')} outside the label set.")
    for records in (data.train, data.val):
        records[:] = (with_attributes(record, places) for record in records)


def _box_count(*parts: Sequence[BoxRecord]) -> int:
    return sum(len(record.boxes) for records in parts for record in records)
