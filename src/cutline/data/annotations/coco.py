"""COCO captions, and the data sets that borrow the format: nocaps, VizWiz, AI Challenger."""

from pathlib import Path
from typing import Any

from cutline.data.annotations.entries import Entry
from cutline.data.tables.columns import cell_text
from cutline.errors import CutlineError


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and ("annotations" in document or isinstance(document.get("images"), list))


def coco_entries(document: dict[str, Any], path: Path) -> list[Entry]:
    """Entries in the order of `images`, or of `annotations` where there is no such list."""
    annotations = objects_under(document, "annotations", str(path))
    if not any("caption" in annotation for annotation in annotations):
        raise CutlineError(f"{path} holds no captions: it needs a list of 'annotations' with 'image_id' and 'caption'")

    entries, file = image_entries(document, path), str(path)
    listed = bool(entries)
    for number, annotation in enumerate(annotations, 1):
        origin = f"{file}, entry {number} of annotations"
        key = text_under(annotation, "image_id", origin)
        if key not in entries:
            if listed:
                raise CutlineError(f"{origin}: its image_id {key} is not among the images: add the image or drop it")
            entries[key] = Entry(key, f"{file}, image {key}", _file_name(annotation, origin))
        elif not listed and entries[key].name and (name := _file_name(annotation, origin)):
            entries[key].require_name(name, origin)
        if not (annotation.get("is_rejected") or annotation.get("is_precanned")):  # VizWiz: spam, and a stock phrase.
            entries[key].captions.append(text_under(annotation, "caption", origin))
    return list(entries.values())


def image_entries(document: dict[str, Any], path: Path) -> dict[str, Entry]:
    """The listed images by id, without their captions."""
    entries: dict[str, Entry] = {}
    file = str(path)
    for number, image in enumerate(objects_under(document, "images", str(path)), 1):
        origin = f"{file}, entry {number} of images"
        key, name = text_under(image, "id", origin), _file_name(image, origin)
        entry = entries.setdefault(key, Entry(key, f"{file}, image {key}", name))
        entry.require_name(name, origin)
        for detail in ("split", "group", "domain"):
            if detail in image:
                entry.note(detail, optional_text(image, detail, origin), origin)
    return entries


def objects_under(parent: dict[str, Any], key: str, origin: str) -> list[dict[str, Any]]:
    objects = parent.get(key) or []
    if not isinstance(objects, list) or not all(isinstance(entry, dict) for entry in objects):
        raise CutlineError(f"{origin}: {key!r} must be a list of objects")
    return objects


def text_under(entry: dict[str, Any], key: str, origin: str) -> str:
    try:
        return cell_text(entry[key])
    except KeyError:
        raise CutlineError(f"{origin} has no {key!r}") from None
    except TypeError as error:
        raise CutlineError(f"{origin}, {key!r}: {error}") from error


def optional_text(entry: dict[str, Any], key: str, origin: str) -> str | None:
    return (text_under(entry, key, origin).strip() or None) if key in entry else None


def _file_name(item: dict[str, Any], origin: str) -> str | None:
    key = next((key for key in ("file_name", "filename", "image") if isinstance(item.get(key), str)), "file_name")
    return optional_text(item, key, origin)
