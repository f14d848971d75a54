"""Karpathy and Fei-Fei's files for COCO, Flickr8k and Flickr30k, with their splits."""

from pathlib import Path
from typing import Any

from cutline.data.annotations.coco import objects_under, optional_text, text_under
from cutline.data.annotations.entries import Entry


def is_karpathy(document: Any) -> bool:
    images = document.get("images") if isinstance(document, dict) else None
    return isinstance(images, list) and any(isinstance(image, dict) and "sentences" in image for image in images)


def karpathy_entries(document: dict[str, Any], path: Path) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for number, image in enumerate(objects_under(document, "images", str(path)), 1):
        origin = f"{path}, entry {number} of images"
        name, folder = text_under(image, "filename", origin), optional_text(image, "filepath", origin)
        name = f"{folder}/{name}" if folder else name
        key = optional_text(image, "cocoid", origin) or name  # Results files use COCO's id; `imgid` only counts.
        entry = entries.setdefault(key, Entry(key, origin, name))
        entry.require_name(name, origin)
        entry.note("split", optional_text(image, "split", origin), origin)
        entry.captions += (_sentence(sentence, origin) for sentence in objects_under(image, "sentences", origin))
    return list(entries.values())


def _sentence(sentence: dict[str, Any], origin: str) -> str:
    if "raw" not in sentence and isinstance(tokens := sentence.get("tokens"), list):
        return " ".join(text_under({"tokens": token}, "tokens", f"{origin}: a sentence") for token in tokens)
    return text_under(sentence, "raw", f"{origin}: a sentence")
