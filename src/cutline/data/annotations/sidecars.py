"""Folders in which `heron.jpg` has its captions in `heron.txt`, one on each line."""

from pathlib import Path

from cutline.data.annotations.entries import Entry
from cutline.data.annotations.locations import Folder
from cutline.data.image_files import find_images
from cutline.data.tables.sources import numbered_lines


def find_sidecars(folder: Path) -> dict[Path, Path | None]:
    """Every image below a folder, with its text file if it has one."""
    listing = Folder(folder)
    sidecars = {}
    for image in find_images(folder):
        name = image.relative_to(folder).as_posix()
        sidecars[image] = listing.find(f"{name}.txt") or listing.find(f"{name.rpartition('.')[0]}.txt")
    return sidecars


def sidecar_entries(sidecars: dict[Path, Path | None], folder: Path) -> list[Entry]:
    entries = []
    for image, sidecar in sidecars.items():
        name = image.relative_to(folder).as_posix()
        entry = Entry(name, f"{sidecar}, line 1" if sidecar else str(image), name, image=image)
        for number, line in numbered_lines(sidecar) if sidecar else ():
            if line.strip():
                entry.captions.append(line.strip())
                entry.caption_lines.append(number)
        entries.append(entry)
    return entries
