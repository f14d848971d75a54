"""Checking all the data before the first training step."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from cutline.console import progress
from cutline.data.features import load_features
from cutline.data.images import load_image
from cutline.data.records import Record
from cutline.errors import CutlineError, ImageError, UsageError

CountTokens = Callable[[list[str]], Iterable[int]]

EXAMPLES_SHOWN = 3
_RECORDS_AT_ONCE = 512
_SMALLEST_DECODE = (32, 32)
_GARBLED = re.compile(r"[\x00-\x08\x0e-\x1b\ud800-\udfff]")  # Control codes, and halves of a character.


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
    missing_images: Finding = field(default_factory=Finding)
    broken_images: Finding = field(default_factory=Finding)
    uncaptioned_images: Finding = field(default_factory=Finding)
    empty_captions: Finding = field(default_factory=Finding)
    garbled_captions: Finding = field(default_factory=Finding)
    long_captions: Finding = field(default_factory=Finding)

    def __str__(self) -> str:
        parts = []
        if self.images or not self.captions:
            paired = self.captions - self.captions_without_image
            parts.append(f"{_counted(self.images, 'image')} with {_counted(paired, 'caption')}")
        if self.captions_without_image:
            parts.append(f"{_counted(self.captions_without_image, 'caption')} with no image")
        lines = [f"Usable: {', and '.join(parts)}."]
        for finding, noun, remedy in (
            (self.missing_images, "missing image", " (if they are in another folder, name it with --images)"),
            (self.broken_images, "broken image", ""),
            (self.uncaptioned_images, "uncaptioned image", ""),
            (self.empty_captions, "empty caption", ""),
            (self.garbled_captions, "garbled caption", ""),
            (self.long_captions, "over-long caption", ""),
        ):
            if finding.count:
                lines.append(f"Left out {_counted(finding.count, noun)}{remedy}:")
                lines += (f"  {example}" for example in finding.examples)
                if finding.count > len(finding.examples):
                    lines.append(f"  and {finding.count - len(finding.examples):,} more")
        return "\n".join(lines)


def check_records(
    records: Sequence[Record], count_tokens: CountTokens | None = None, max_tokens: int | None = None
) -> tuple[list[Record], CheckReport]:
    """The usable records, less their unusable captions, and a report. Raises CutlineError if none is usable.

    `count_tokens` gives the length of each of a batch of texts. A caption longer than `max_tokens` is left out, not
    cut, since a cut caption would teach the model to stop in mid-sentence.
    """
    if (count_tokens is None) != (max_tokens is None):
        raise UsageError("checking caption lengths needs both count_tokens and max_tokens")
    usable, report = [], CheckReport()
    widths: dict[int, str] = {}
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool, progress("Checking data", len(records)) as advance:
        for start in range(0, len(records), _RECORDS_AT_ONCE):
            batch = records[start : start + _RECORDS_AT_ONCE]
            mapper = pool.map if any(record.image or record.features for record in batch) else map
            readable = []
            for record, outcome in zip(batch, mapper(_try_loading, batch), strict=True):
                if isinstance(outcome, ImageError):
                    missing = isinstance(outcome.__cause__, FileNotFoundError | NotADirectoryError)
                    (report.missing_images if missing else report.broken_images).add(f"{record.origin}: {outcome}")
                    continue
                if outcome is not None:
                    widths.setdefault(outcome, record.origin)
                readable.append(record)
            usable += _with_usable_captions(readable, count_tokens, max_tokens, report)
            advance(len(batch))
    if len(widths) > 1:
        found = ", ".join(f"{width} ({origin})" for width, origin in list(widths.items())[:EXAMPLES_SHOWN])
        raise CutlineError(f"the features differ in width, {found}: extract them all with one detector")
    if records and not usable:
        raise CutlineError(f"none of the data can be used.\n{report}")
    return usable, report


def _try_loading(record: Record) -> ImageError | int | None:
    """What went wrong, else the width of the record's features if it has any."""
    try:
        if record.features:
            return load_features(record).shape[1]
        if record.image:
            load_image(record.image, min_size=_SMALLEST_DECODE)
    except ImageError as error:
        return error
    return None


def _with_usable_captions(
    records: list[Record], count_tokens: CountTokens | None, max_tokens: int | None, report: CheckReport
) -> list[Record]:
    kept: list[list[int]] = [[] for _ in records]
    sound = []  # (record, caption) indexes
    for position, record in enumerate(records):
        if not record.captions:
            report.uncaptioned_images.add(record.origin)
        for index, caption in enumerate(record.captions):
            if not caption.replace("\u200b", "").strip():
                report.empty_captions.add(_caption_origin(record, index))
            elif garbled := _GARBLED.search(caption):
                report.garbled_captions.add(f"{_caption_origin(record, index)}: it holds {garbled[0]!a}")
            else:
                sound.append((position, index))

    texts = [records[position].captions[index] for position, index in sound]
    lengths = count_tokens(texts) if count_tokens and texts else [0] * len(texts)
    for (position, index), length in zip(sound, lengths, strict=True):
        if max_tokens is not None and length > max_tokens:
            origin = _caption_origin(records[position], index)
            report.long_captions.add(f"{origin}: {length:,} tokens, the limit is {max_tokens:,}")
        else:
            kept[position].append(index)

    usable = [_keeping(record, indexes) for record, indexes in zip(records, kept, strict=True) if indexes]
    for record in usable:
        report.captions += len(record.captions)
        if record.image or record.features:
            report.images += 1
        else:
            report.captions_without_image += len(record.captions)
    return usable


def _keeping(record: Record, indexes: list[int]) -> Record:
    if len(indexes) == len(record.captions):
        return record
    lines = tuple(record.caption_lines[index] for index in indexes if record.caption_lines)
    return replace(record, captions=tuple(record.captions[index] for index in indexes), caption_lines=lines)


def _caption_origin(record: Record, index: int) -> str:
    if record.caption_lines:
        return f"{record.origin.rpartition(' ')[0]} {record.caption_lines[index]}"
    return f"{record.origin}, caption {index + 1}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
