"""Read a data set's annotations as one record per image."""

import csv
import gzip
import json
from collections import defaultdict
from pathlib import Path

from cutline.data.records import Record


def read_annotations(path: Path, images: Path | None = None) -> list[Record]:
    """The records of a COCO captions file, or of a gzipped table of image ids and captions, in file order."""
    captions: dict[str, list[str]] = defaultdict(list)
    if path.suffix == ".gz":
        with gzip.open(path, "rt", encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file, delimiter="\t"):
                captions[row["image_id"]].append(row["caption"])
        return [Record(key, tuple(texts), origin=path.name) for key, texts in captions.items()]
    document = json.loads(path.read_text(encoding="utf-8-sig"))
    for annotation in document["annotations"]:
        captions[str(annotation["image_id"])].append(annotation["caption"])
    folder = images or (path.parent / "images" if (path.parent / "images").is_dir() else path.parent)
    return [
        Record(
            str(image["id"]),
            tuple(captions[str(image["id"])]),
            folder / image["file_name"] if "file_name" in image else None,
            origin=path.name,
        )
        for image in document["images"]
    ]
