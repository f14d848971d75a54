"""Finding the files that annotations name. Each folder is listed once; no image is opened."""

import os
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from urllib.parse import unquote

from cutline.data.annotations.entries import Entry, portable
from cutline.data.features import ARRAY_SUFFIXES
from cutline.data.image_files import is_image_name
from cutline.data.splits import split_in, split_named
from cutline.data.tables.columns import is_url

_IMAGE_FOLDER = re.compile(r"image|img|photo|picture|flicke?r\d+k|wikiart|^feat|^vg_100k", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"(image|img|photo|picture|feat|feature)s?|flicke?r|k|wikiart|coco|vg|dataset", re.IGNORECASE)
_MAX_KEPT_PARTS = 4  # Of a path from another machine.
_LONGEST_PATH = 4096  # Each folder on the way keeps its own path, so "../" without end would take quadratic memory.
_NUMBERED_DOWNLOAD = re.compile(r"\d+_(\d+)")  # The row, then the CRC-32 of the URL.


class Folder:
    """A folder's listing, which also answers to names that differ in letter case, accent encoding or extension."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._children: dict[str, Folder] = {}

    @cached_property
    def names(self) -> set[str]:
        try:
            return set(os.listdir(self.path))  # noqa: PTH208 - a Path for each of 100,000 names is slow.
        except OSError:
            return set()

    @cached_property
    def _aliases(self) -> dict[str, str | None]:
        aliases: dict[str, str | None] = {}
        for name in self.names:
            spellings = [name, name.rpartition(".")[0]] if is_image_name(name) else [name]
            if download := _NUMBERED_DOWNLOAD.fullmatch(spellings[-1]):
                aliases.setdefault(f"url:{download[1]}", name)
            for alias in map(_folded, spellings):
                aliases[alias] = None if alias in aliases else name  # An alias of two files finds neither.
        return aliases

    def child(self, name: str) -> "Folder":
        if name not in self._children:
            self._children[name] = Folder(self.path / name)
        return self._children[name]

    def find(self, name: str) -> Path | None:
        if len(name) > _LONGEST_PATH:
            return None
        folder, (*parents, last) = self, name.split("/")
        for parent in parents:
            if (spelled := folder._spelling(parent)) is None:
                return None
            folder = folder.child(spelled)
        return folder.path / spelled if (spelled := folder._spelling(last)) else None

    def image_folders(self, is_usual: Callable[[str], bool], depth: int = 2) -> Iterator["Folder"]:
        """Those below with names such as `images`, `Flicker8k_Dataset` or `images/val2014`."""
        for name in sorted(name for name in self.names if "." not in name):
            if is_usual(name) and (self.path / name).is_dir():
                yield self.child(name)
                if depth > 1:
                    yield from self.child(name).image_folders(is_usual, depth - 1)

    def _spelling(self, name: str) -> str | None:
        return name if name in self.names or name == ".." else self._aliases.get(_folded(name))


def locate_files(entries: Sequence[Entry], path: Path, images: Path | None) -> bool:
    """Set the image and features of the entries read from `path`. Returns whether any file was found."""
    search = _Search(path, images)
    named = [(entry, entry.name) for entry in entries if entry.name]
    featured = [(entry, entry.features_name) for entry in entries if entry.features_name]
    for (entry, _), file in zip(named, search.files([name for _, name in named]), strict=True):
        if file.suffix.lower() in ARRAY_SUFFIXES:
            entry.features = file
        else:
            entry.image = file
    for (entry, _), file in zip(featured, search.files([name for _, name in featured]), strict=True):
        entry.features = file
    if not named and not featured:  # Ids may be the names of images, less the extension.
        files = search.first_match([entry.id for entry in entries]) or []
        if 2 * sum(map(is_image_name, files)) > len(files):  # A few may match by chance, where ids count rows.
            for entry, file in zip(entries, files, strict=True):
                entry.image = file
            return True
        return False
    return search.any_found


def locate_images(names: list[str], path: Path, images: Path | None) -> list[Path]:
    """For one of several data sets: its images under `images`, or near `path` if more of them are there."""
    if not images:
        return _Search(path, None).files(names)
    given = _Search(path, images).files(names)
    if (found := sum(map(os.path.exists, given))) == len(names):
        return given
    near = _Search(path, None).files(names)
    return near if sum(map(os.path.exists, near)) > found else given


class _Search:
    """Looks for all of a file's names in one place, so that a missing `1.jpg` is never taken from other data."""

    def __init__(self, path: Path, images: Path | None) -> None:
        self.home = Folder(images or path.parent)
        self.split = split_in(path.name) or split_named(path.parent.name)
        self.any_found = False
        self.tiers = [[self.home], self._preferred(list(self.home.image_folders(_hints_at_images)))]
        if not images:
            above = Folder(Path(os.path.normpath(path.parent / "..")))
            self.tiers += [[above], self._preferred(list(above.image_folders(_only_names_images)))]
            self.tiers.append([Folder(Path())])  # `cutline caption` writes paths relative to where it was run.

    def files(self, names: list[str]) -> list[Path]:
        """A path for each name. For a file that is not found, where it was expected."""
        names = list(map(portable, names))
        files = {name: Path(name) for name in names if os.path.isabs(name) and os.path.lexists(name)}  # noqa: PTH117
        self.any_found |= bool(files)
        urls = [name for name in names if is_url(name)]
        paths = [name for name in names if name not in files and not is_url(name)]
        # Where some absolute paths exist, the rest are missing files, not paths from another machine.
        for group, spellings in ((paths, [paths] if files else _shortened(paths)), (urls, _download_names(urls))):
            if group:
                found = next(filter(None, map(self.first_match, spellings)), None)
                for name, file in zip_longest(group, found or ()):
                    files[name] = file if file and _same_split(name, file) else self.home.path / _expected(name)
        return [files[name] for name in names]

    def first_match(self, names: list[str]) -> list[Path] | None:
        """Paths in the first tier of folders that holds any of the names."""
        for tier in self.tiers:
            if folders := [folder for folder in tier if any(map(folder.find, names))]:
                self.any_found = True
                return [self._file(name, folders) for name in names]
        return None

    def _preferred(self, folders: list[Folder]) -> list[Folder]:
        """`val.csv` means `val/1.jpg`, never `train/1.jpg`. COCO's folders do not follow the usual splits."""
        splits = [None if folder.path.name.endswith("2014") else split_in(folder.path.name) for folder in folders]
        if self.split is None or self.split not in splits:
            return folders
        return [folder for folder, split in zip(folders, splits, strict=True) if split in (None, self.split)]

    def _file(self, name: str, folders: list[Folder]) -> Path:
        files = [file for folder in folders if (file := folder.find(name))]
        if len(files) > 1:
            files = [file for file in files if self.split and split_in(file.parent.name) == self.split] or [
                file for file in files if file.parent.name.lower() == "images"
            ]
            if len(files) != 1:  # Leave it to be reported as missing, since a guess could pair the wrong image.
                return self.home.path / name
        return files[0] if files else folders[0].path / name


def _hints_at_images(name: str) -> bool:
    return bool(_IMAGE_FOLDER.search(name) or split_in(name))


def _only_names_images(name: str) -> bool:
    """Beside the annotations' folder, `val2014` or `train_images` belongs to them. `holiday_photos` is other data."""
    words = re.findall(r"[^\W\d_]+", name)
    return _hints_at_images(name) and all(split_named(word) or _PLAIN_WORD.fullmatch(word) for word in words)


def _same_split(name: str, file: Path) -> bool:
    """A missing `test/1.jpg` must not be shortened into `train/1.jpg`."""
    named = split_named(Path(name).parent.name)
    return named is None or split_in(file.parent.name) in (None, named)


def _shortened(names: list[str]) -> Iterator[list[str]]:
    """The names, then their last parts, as when `C:/Users/ann/cats/1.jpg` is now `cats/1.jpg` or `1.jpg`."""
    yield names
    for kept in range(min(_MAX_KEPT_PARTS, max(name.count("/") for name in names)), 0, -1):
        tails = ["/".join(name.split("/")[-kept:]) for name in names]
        if len(set(tails)) == len(set(names)):
            yield tails


def _download_names(urls: list[str]) -> Iterator[list[str]]:
    """What the download scripts for Conceptual Captions call each URL's file, then the URL's own last parts."""
    yield [_expected(url) for url in urls]
    yield [f"url:{_expected(url)}" for url in urls]
    yield from _shortened([unquote(url.partition("//")[2].partition("?")[0]) for url in urls])


def _expected(name: str) -> str:
    return str(zlib.crc32(name.encode(errors="replace"))) if is_url(name) else name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
