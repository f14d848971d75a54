"""Checking all the data before the first training step."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Protocol, TypeVar

from cutline.console import progress
from cutline.data.features import load_features
from cutline.data.images import load_shrunk
from cutline.data.records import Record
from cutline.errors import CutlineError, ImageError

CountTokens = Callable[[list[str]], Iterable[int]]

EXAMPLES_SHOWN = 3
MAX_CHARACTERS = 10_000  # In one caption. Longer ones never reach the tokenizer.
SMALLEST_DECODE = (32, 32)
_RECORDS_AT_ONCE = 512
_GARBLED = re.compile(r"[\x00-\x08\x0e-\x1b\ud800-\udfff]")  # Control codes, and halves of a character.


class _Located(Protocol):
    @property
    def file(self) -> Path | None: ...
    @property
    def origin(self) -> str: ...


Checked = TypeVar("Checked", bound=_Located)
Loaded = TypeVar("Loaded")


@dataclass
class Finding:
    """How often one kind of fault occurs, and the first few places."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, example: str) -> None:
        self.count += 1
        if len(self.examples) < EXAMPLES_SHOWN:
            self.examples.append(example)


@dataclass
class CheckReport:
    """What is usable and what was left out. `str(report)` is ready to print."""

    images: int = 0  # These three count what is usable.
    captions: int = 0
    captions_without_image: int = 0  # Part of `captions`.
    boxes: int | None = None  # None for caption data.
    missing_images: Finding = field(default_factory=Finding)
    broken_images: Finding = field(default_factory=Finding)
    uncaptioned_images: Finding = field(default_factory=Finding)
    empty_captions: Finding = field(default_factory=Finding)
    garbled_captions: Finding = field(default_factory=Finding)
    long_captions: Finding = field(default_factory=Finding)
    unlabelled_images: Finding = field(default_factory=Finding)
    broken_boxes: Finding = field(default_factory=Finding)

    @property
    def left_out(self) -> int:
        return sum(value.count for value in vars(self).values() if isinstance(value, Finding))

    def tally(self, records: Iterable[Record], sign: int = 1) -> None:
        for record in records:
            self.captions += sign * len(record.captions)
            if record.file:
                self.images += sign
            else:
                self.captions_without_image += sign * len(record.captions)

    def __str__(self) -> str:
        parts = []
        if self.boxes is not None:
            parts.append(f"{counted(self.images, 'image')} with {counted(self.boxes, 'box')}")
        elif self.images or not self.captions:
            paired = self.captions - self.captions_without_image
            parts.append(f"{counted(self.images, 'image')} with {counted(paired, 'caption')}")
        if self.captions_without_image:
            parts.append(f"{counted(self.captions_without_image, 'caption')} with no image")
        lines = [f"Usable: {', and '.join(parts)}."]
        for finding, noun, remedy in (
            (self.missing_images, "missing image", " (if they are in another folder, name it with --images)"),
            (self.broken_images, "broken image", ""),
            (self.uncaptioned_images, "uncaptioned image", ""),
            (self.empty_captions, "empty caption", ""),
            (self.garbled_captions, "garbled caption", ""),
            (self.long_captions, "over-long caption", ""),
            (self.unlabelled_images, "unlabelled image", ""),
            (self.broken_boxes, "broken box", ""),
        ):
            if finding.count:
                lines.append(f"Left out {counted(finding.count, noun)}{remedy}:")
                lines += (f"  {example}" for example in finding.examples)
                if finding.count > len(finding.examples):
                    lines.append(f"  and {finding.count - len(finding.examples):,} more")
        return "\n".join(lines)


def readable(
    records: Sequence[Checked], load: Callable[[Checked], Loaded], report: CheckReport
) -> Iterator[tuple[Checked, Loaded]]:
    """Each record with what `load` makes of it, on many threads. Those that raise ImageError go into the report."""

    def attempt(record: Checked) -> Loaded | ImageError:
        try:
            return load(record)
        except ImageError as error:
            return error

    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool, progress("Checking data", len(records)) as advance:
        for start in range(0, len(records), _RECORDS_AT_ONCE):
            batch = records[start : start + _RECORDS_AT_ONCE]
            mapper = pool.map if any(record.file for record in batch) else map
            for record, outcome in zip(batch, mapper(attempt, batch), strict=True):
                if isinstance(outcome, ImageError):
                    missing = isinstance(outcome.__cause__, FileNotFoundError | NotADirectoryError)
                    (report.missing_images if missing else report.broken_images).add(f"{record.origin}: {outcome}")
                else:
                    yield record, outcome
            advance(len(batch))


def check_records(records: Sequence[Record]) -> tuple[list[Record], CheckReport]:
    """The usable records, less their unusable captions, and a report. Raises CutlineError if none is usable."""
    usable: list[Record] = []
    report = CheckReport()
    widths: dict[int, str] = {}
    for record, width in readable(records, _load, report):
        if width is not None:
            widths.setdefault(width, record.origin)
        if (sound := _keeping(record, _sound_captions(record, report))).captions:
            usable.append(sound)
    report.tally(usable)
    if len(widths) > 1:
        found = ", ".join(f"{width} ({origin})" for width, origin in list(widths.items())[:EXAMPLES_SHOWN])
        raise CutlineError(f"the features differ in width, {found}: extract them all with one detector")
    if records and not usable:
        raise CutlineError(f"none of the data can be used.\n{report}")
    return usable, report


def drop_long_captions(
    records: Sequence[Record], count_tokens: CountTokens, max_tokens: int, report: CheckReport
) -> list[Record]:
    """The part of the check that needs a vocabulary. A cut caption would teach the model to stop in mid-sentence."""
    usable = []
    for start in range(0, len(records), _RECORDS_AT_ONCE):
        batch = records[start : start + _RECORDS_AT_ONCE]
        lengths = iter(count_tokens([caption for record in batch for caption in record.captions]))
        for record in batch:
            fitting = []
            for index, length in enumerate(islice(lengths, len(record.captions))):
                if length <= max_tokens:
                    fitting.append(index)
                else:
                    origin = _caption_origin(record, index)
                    report.long_captions.add(f"{origin}: {length:,} tokens, the limit is {max_tokens:,}")
            if fitting:
                usable.append(_keeping(record, fitting))
    report.tally(records, sign=-1)
    report.tally(usable)
    return usable


def _load(record: Record) -> int | None:
    """The width of the record's features, if it has any."""
    if record.features:
        return load_features(record).shape[1]
    if record.image:
        load_shrunk(record.image, lambda _: None, SMALLEST_DECODE)
    return None


def _sound_captions(record: Record, report: CheckReport) -> list[int]:
    if not record.captions:
        report.uncaptioned_images.add(record.origin)
    sound = []
    for index, caption in enumerate(record.captions):
        if not caption.replace("\u200b", "").strip():
            report.empty_captions.add(_caption_origin(record, index))
        elif garbled := _GARBLED.search(caption):
            report.garbled_captions.add(f"{_caption_origin(record, index)}: it holds {garbled[0]!a}")
        elif len(caption) > MAX_CHARACTERS:
            length = f"{len(caption):,} characters, the limit is {MAX_CHARACTERS:,}"
            report.long_captions.add(f"{_caption_origin(record, index)}: {length}")
        else:
            sound.append(index)
    return sound


def _keeping(record: Record, indexes: list[int]) -> Record:
    if len(indexes) == len(record.captions):
        return record
    lines = tuple(record.caption_lines[index] for index in indexes if record.caption_lines)
    return replace(record, captions=tuple(record.captions[index] for index in indexes), caption_lines=lines)


def _caption_origin(record: Record, index: int) -> str:
    if record.caption_lines:
        return f"{record.origin.rpartition(' ')[0]} {record.caption_lines[index]}"
    return f"{record.origin}, caption {index + 1}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('x', 's')) else 's'}"
