"""Pairing images with precomputed region features, given in place of a folder of images."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from cutline.data.annotations.entries import Entry, portable
from cutline.data.features import ARRAY_SUFFIXES, is_features_tsv, tsv_offsets
from cutline.data.image_files import is_image_name
from cutline.errors import CutlineError

_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d+)")


def attach_features(entries: Sequence[Entry], source: Path) -> None:
    """Pair entries with the features in a bottom-up TSV, or in a folder of such files or of numpy files."""
    stored: dict[str, tuple[Path, int | None]] = {}
    for file in sorted(source.iterdir()) if source.is_dir() else [source]:
        if file.suffix.lower() in ARRAY_SUFFIXES:
            stored[_key(file.stem)] = file, None
        elif (".tsv" in file.name.lower() or file == source) and is_features_tsv(file):  # Also parts, as `.tsv.1`.
            stored.update((_key(key), (file, offset)) for key, offset in tsv_offsets(file))
    if not stored and source.is_dir():
        return
    if not stored:
        raise CutlineError(f"{source} is neither a folder of images nor a TSV file of bottom-up features")

    # One kind of key for all, since one image's id may be another's file name.
    by_id, by_name = [_key(entry.id) for entry in entries], [_key(entry.name or entry.id) for entry in entries]
    keys = max(by_id, by_name, key=lambda keys: len(stored.keys() & keys))
    owners: dict[str, Entry] = {}
    for entry, key in zip(entries, keys, strict=True):
        if key in stored and (owner := owners.setdefault(key, entry)) is not entry:
            raise CutlineError(
                f"{entry.origin}: {entry.id} and {owner.id} both match the features in {stored[key][0]}: "
                "name each image's file in a 'features' column"
            )
        absent = source / f"{key}.npz" if source.is_dir() else source
        entry.features, entry.features_offset = stored.get(key, (absent, None))


def _key(name: str) -> str:
    """`val2014/COCO_val2014_000000000042.jpg`, `042` and `42` are all 42."""
    name = posixpath.basename(portable(name))
    stem = name.rpartition(".")[0] if is_image_name(name) else name
    return number[1].lstrip("0") or "0" if (number := _COCO_NAME.fullmatch(stem)) else stem
