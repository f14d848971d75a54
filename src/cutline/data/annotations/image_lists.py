"""The images that a data set lists, with or without captions, under the ids that its evaluation server expects."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cutline.data.annotations.coco import image_entries, is_coco, objects_under, text_under
from cutline.data.annotations.entries import Entry, entries_from_rows
from cutline.data.annotations.files import require_images
from cutline.data.annotations.karpathy import is_karpathy, karpathy_entries
from cutline.data.annotations.locations import locate_files
from cutline.data.splits import select_split
from cutline.data.tables.columns import cell_text
from cutline.data.tables.objects import object_rows, read_json
from cutline.data.tables.sources import fitting_memory
from cutline.errors import CutlineError


@dataclass(frozen=True, slots=True)
class ListedImage:
    id: int | str  # With the type that it has in the list: to a server, 42 is not "42".
    name: str | None  # As the list spells it.
    image: Path  # For an image that was not found, where it was expected.


def read_image_list(
    path: Path, images: Path | None = None, split: str | None = None
) -> tuple[list[ListedImage], str | None]:
    """Each image of a split once, in file order, and the split's name as `select_split` gives it."""
    require_images(images)
    with fitting_memory(path):
        entries, ids = _entries_and_ids(read_json(path), path)
    if not entries:
        raise CutlineError(
            f"{path} lists no images: it needs 'images' with 'id' and 'file_name' as in COCO, "
            "or 'data' with 'image_id' and 'image_path' as in TextCaps"
        )
    records, split_name = select_split([entry.record() for entry in entries], split)
    chosen = {record.id for record in records}
    entries = [entry for entry in entries if entry.id in chosen]
    if not locate_files(entries, path, images):
        raise CutlineError(
            f"found none of the images that {path} lists, such as {entries[0].name or entries[0].id!r}: "
            "give their folder with --images"
        )
    numbers = {cell_text(id): int(id) for id in ids if type(id) in (int, float) and id % 1 == 0}
    home = images or path.parent
    listed = [ListedImage(numbers.get(one.id, one.id), one.name, one.image or home / one.id) for one in entries]
    return listed, split_name


def _entries_and_ids(document: Any, path: Path) -> tuple[list[Entry], list[Any]]:
    """Entries hold their ids as text, so the ids come along as written."""
    if is_karpathy(document):
        return karpathy_entries(document, path), [image.get("cocoid") for image in document["images"]]
    if is_coco(document):
        return list(image_entries(document, path).values()), [image["id"] for image in document.get("images") or []]
    items = objects_under(document, "data", str(path)) if isinstance(document, dict) else []
    for number, item in enumerate(items, 1):
        text_under(item, "image_id", f"{path}, entry {number}")
    # TextCaps is a table with a row for each caption, and its test part has no caption column.
    rows = object_rows(enumerate((item | {"caption_str": ""} for item in items), 1), f"{path}, entry")
    return entries_from_rows(rows), [item["image_id"] for item in items]
