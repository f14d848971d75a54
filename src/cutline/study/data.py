"""The data of a study, read and checked once for all its entries."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cutline.data.annotations import read_annotations
from cutline.data.checks import check_records
from cutline.data.records import Record
from cutline.data.results import count_with_examples
from cutline.data.splits import select_split, without_overlap
from cutline.errors import CutlineError, UsageError
from cutline.files import key_of, sha256_of
from cutline.study.definition import StudyFile
from cutline.study.folder import StudyFolder, write_text
from cutline.training.dataset import Dataset, gather
from cutline.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class TrainingSet:
    sources: list[Path]
    val: Path | None
    images: Path | None
    dataset: Dataset
    key: str

    @property
    def has_features(self) -> bool:
        return any(record.features for record in self.dataset.train)


@dataclass(frozen=True, eq=False)
class HeldOutSet:
    records: list[Record]
    key: str  # Of what a model is shown. The references are no part of it.
    description: str = ""
    left_out: str = ""


class StudyData:
    def __init__(self, file: StudyFile, folder: StudyFolder) -> None:
        self._file, self._folder = file, folder
        self._training_sets: dict[str, TrainingSet] = {}
        self.checksum, self.overlap = cache(sha256_of), cache(_overlap)
        self.tests = {name: self._test(name) for name in file.study.tests}

    def training(self, recipe: Recipe, images: str | None) -> TrainingSet:
        key = key_of(images, recipe.seed, recipe.validation, recipe.text.sentences)
        if key not in self._training_sets:
            file, train = self._file, self._file.study.train
            sources = [*map(file.path, [train.data] if isinstance(train.data, str) else train.data)]
            val, home = file.optional_path(train.val), file.optional_path(images or train.images)
            if train.max_images:
                if len(sources) > 1:
                    raise UsageError("train.max_images needs a single data set in train.data")
                sources = [self._subset(read_annotations(sources[0], home), train.max_images)]
            dataset = gather(sources, val, home, recipe)
            content = key_of(dataset.digest(), self._key([*dataset.train, *dataset.val]))
            self._training_sets[key] = TrainingSet(sources, val, home, dataset, content)
        return self._training_sets[key]

    def seen_through(self, name: str, images: str) -> HeldOutSet:
        """A test set with an entry's own images or features, which must cover it for the tests to be paired."""
        path, wanted = self._file.path(images), [record.id for record in self.tests[name].records]
        read = {
            record.id: record for record in read_annotations(self._file.path(self._file.study.tests[name].data), path)
        }
        records, _ = check_records([read[id] for id in wanted if id in read])
        if missing := sorted(set(wanted) - {record.id for record in records}):
            raise CutlineError(f"{path} has nothing usable for {count_with_examples(missing, 'image')} of {name}")
        return HeldOutSet(records, self._key(records))

    def _test(self, name: str) -> HeldOutSet:
        data = self._file.study.tests[name]
        path = self._file.path(data.data)
        if not path.exists():
            hint = f"; say where it is with --set paths.{data.data[1:].partition('}')[0]}=DIR"
            raise CutlineError(f"the data set {name!r} is not at {path}" + hint * data.data.startswith("{"))
        records, split = select_split(read_annotations(path, self._file.optional_path(data.images)), data.split)
        records, report = check_records(records)
        if len(records) < 2 or not all(record.file for record in records):
            raise CutlineError(f"the data set {name!r} needs two images or more, and an image for every caption")
        description = f"{len(records):,} images of {path.name}" + (f", {split} split" if split else "")
        return HeldOutSet(records, self._key(records), description, f"{name}: {report}" if report.left_out else "")

    def _key(self, records: Sequence[Record]) -> str:
        return key_of([(record.file and self.checksum(record.file), record.features_offset) for record in records])

    def _subset(self, records: list[Record], count: int) -> Path:
        """A table of the first `count` training images and all the held-out ones, since training reads files."""
        surplus = set([record for record in records if record.split not in ("val", "test")][count:])
        rows = []
        for record in (record for record in records if record not in surplus):
            own_features = record.features if record.features_offset is None else None
            columns = {"image_id": record.id, "image": record.image, "features": own_features, "group": record.group}
            row = {name: str(value) for name, value in columns.items() if value} | {"split": record.split or "train"}
            rows += [json.dumps(row | {"caption": caption}) + "\n" for caption in record.captions]
        path = self._folder.state / f"subset-{key_of(rows)}.jsonl"
        write_text(path, "".join(rows))
        return path


def _overlap(test: HeldOutSet, training: TrainingSet) -> list[str]:
    """Warnings about the test images that a model was fitted on, or chosen by."""
    parts = {"training": training.dataset.train, "validation": training.dataset.val}
    counts = {part: len(test.records) - len(without_overlap(test.records, seen)) for part, seen in parts.items()}
    return [
        f"{count:,} of these {len(test.records):,} images are also {part} images, so the scores are too high."
        for part, count in counts.items()
        if count
    ]
