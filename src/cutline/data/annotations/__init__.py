"""Read a data set's annotations, in any supported format, as one record per image."""

import posixpath
from pathlib import Path

from cutline.data.annotations.entries import Entry, portable
from cutline.data.annotations.files import file_entries, require_images
from cutline.data.annotations.folders import annotation_files, as_one_data_set, metadata_files
from cutline.data.annotations.locations import locate_files
from cutline.data.annotations.regions import attach_features
from cutline.data.annotations.sidecars import find_sidecars, sidecar_entries
from cutline.data.records import Record
from cutline.data.splits import split_named
from cutline.data.tables.columns import is_url
from cutline.data.tables.sources import fitting_memory
from cutline.errors import CutlineError

__all__ = ["read_annotations"]


def read_annotations(path: Path, images: Path | None = None, *, locate: bool = True) -> list[Record]:
    """The records of an annotation file or a folder, in file order, with captions as written.

    `images` is the folder that holds the images, or precomputed features to use in their place. Without it they are
    sought near the annotations. They need not exist: `check_records` reports those that do not.
    A caller that needs only a file's ids and captions saves the search with `locate=False`.
    """
    try:
        require_images(images)
        with fitting_memory(path):
            if path.is_dir():
                entries = _folder_entries(path, images)
            else:
                entries = _joined({path: None}, path.parent, images) if locate else file_entries(path)
    except OSError as error:
        raise CutlineError(f"cannot read {error.filename or path}: {error.strerror or error}") from error
    if not any(entry.captions for entry in entries):
        raise CutlineError(f"{path} holds no captions")
    _complete_splits(entries)
    return [entry.record() for entry in entries]


def _folder_entries(folder: Path, images: Path | None) -> list[Entry]:
    if metadata := metadata_files(folder):
        return _joined(metadata, folder, images)
    sidecars = find_sidecars(folder)
    captioned = sum(sidecar is not None for sidecar in sidecars.values())
    # A stray `logo.txt` beside `logo.png` must not hide an annotation file.
    if 2 * captioned <= len(sidecars) and (files := annotation_files(folder)):
        return _joined(as_one_data_set(files, folder), folder, images)
    if not captioned:
        raise CutlineError(
            f"found no captions in {folder}: give an annotation file, or put each image's caption in a .txt file "
            "of the same name"
        )
    entries = sidecar_entries(sidecars, folder)
    if images:
        attach_features(entries, images)
    return entries


def _joined(files: dict[Path, str | None], folder: Path, images: Path | None) -> list[Entry]:
    """The entries of the files of one data set, given with their splits."""
    joined: dict[tuple[str, str | None, Path | None], Entry] = {}
    homes = []
    any_found = False
    for file, split in files.items():
        entries = file_entries(file)
        any_found |= locate_files(entries, file, images)
        for entry in entries:
            entry.split = entry.split or split
            first = joined.setdefault((entry.id, entry.split, entry.image), entry)
            if first is entry:
                homes.append(file)
            else:  # Its rows run on from one shard to the next.
                first.captions += entry.captions
                first.caption_lines = []
    entries = list(joined.values())
    if images and not (any_found and images.is_dir()):
        attach_features(entries, images)
    if len({entry.id for entry in entries}) < len(entries):  # Each split has a `1.png` of its own.
        for entry, home in zip(entries, homes, strict=True):
            if entry.image:
                prefix = home.stem if home.parent == folder else home.parent.relative_to(folder).as_posix()
                entry.id = f"{prefix}/{entry.id}"
    return entries


def _complete_splits(entries: list[Entry]) -> None:
    """Take splits from folders such as `train/` and `test/`. Where only held-out images are marked, the rest train."""
    has_folders = any("/" in entry.name or "\\" in entry.name for entry in entries if entry.name)
    if has_folders and not any(entry.split for entry in entries):
        named = [(entry, portable(entry.name)) for entry in entries if entry.name and not is_url(entry.name)]
        # Folders that all images share, as in /home/ann/dev/photos, say nothing about splits.
        shared = posixpath.commonprefix([name for _, name in named]).count("/")
        for entry, name in named:
            entry.split = next(filter(None, map(split_named, name.split("/")[shared:-1])), None)
    if any(entry.split for entry in entries) and not any(entry.split == "train" for entry in entries):
        for entry in entries:
            entry.split = entry.split or "train"
