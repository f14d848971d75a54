"""Telling what a folder holds: a Hugging Face image folder, text files beside images, or annotation files."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cutline.data.annotations.flickr import is_spaced_token_file
from cutline.data.features import is_features_tsv
from cutline.data.splits import split_in, split_named
from cutline.data.tables import read_table
from cutline.errors import CutlineError

_METADATA = re.compile(r"metadata\.(csv|jsonl|parquet)", re.IGNORECASE)
_ANNOTATIONS = re.compile(r"[^.~].*\.(csv|tsv|json|jsonl|ndjson|parquet|xlsx|txt|token)(\.gz)?", re.IGNORECASE)
_NOT_CAPTIONS = re.compile(r"^instances_|^person_keypoints|image_info|^dataset_(info|dict)|^config", re.IGNORECASE)
_ANNOTATION_FOLDER = re.compile(r"annotations?|captions?|data|.*_text", re.IGNORECASE)


def metadata_files(folder: Path) -> dict[Path, str | None]:
    """The metadata files of a Hugging Face image folder, each with the split that its folder gives it."""
    found = [file for file in _near(folder, 2) if _METADATA.fullmatch(file.name)]
    if len({file.parent for file in found}) < len(found):
        raise _choice(folder, found)
    return {file: split_in(str(file.parent.relative_to(folder))) for file in found}


def annotation_files(folder: Path) -> list[Path]:
    """Files that may hold captions, in the folder or else in those with names such as `annotations` or `train`."""
    files = [file for file in _near(folder, 1) if _ANNOTATIONS.fullmatch(file.name)]
    below = [file for file in files if _ANNOTATION_FOLDER.fullmatch(file.parent.name) or split_named(file.parent.name)]
    for candidates in ([file for file in files if file.parent == folder], below):
        if found := [file for file in candidates if _may_hold_captions(file)]:
            return found
    return []


def as_one_data_set(files: list[Path], folder: Path) -> dict[Path, str | None]:
    """Each file's split, where the files are one data set: their names differ only in split and shard number."""
    if len(files) == 1:
        return {files[0]: None}
    names = [file.relative_to(folder).as_posix() for file in files]
    patterns = {
        re.sub(
            r"[^\W\d_]+", lambda word: "*" if split_named(word[0]) else word[0], re.sub(r"-\d+-of-\d+[-\w]*", "", name)
        )
        for name in names
    }
    if len(patterns) > 1:
        raise _choice(folder, files)
    return {file: split_in(name) for file, name in zip(files, names, strict=True)}


def _may_hold_captions(file: Path) -> bool:
    if _NOT_CAPTIONS.search(file.name) or is_features_tsv(file):
        return False
    if file.suffix.lower() != ".txt":
        return True
    try:  # Read-mes, licences, lists and ratings are all `.txt` too.
        return is_spaced_token_file(file) or any(row.image or row.id for row in islice(read_table(file), 1))
    except CutlineError:
        return False


def _near(folder: Path, depth: int) -> Iterator[Path]:
    for child in sorted(folder.iterdir()):
        if not child.is_dir():
            yield child
        elif depth and not child.name.startswith((".", "__")):
            yield from _near(child, depth - 1)


def _choice(folder: Path, files: list[Path]) -> CutlineError:
    listed = "".join(f"\n  {file}" for file in files[:12])
    more = f"\n  and {len(files) - 12:,} more" if len(files) > 12 else ""
    return CutlineError(f"{folder} holds several annotation files: give the one to use{listed}{more}")
