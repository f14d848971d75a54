"""What a table's columns mean, under the names that data sets and people give them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from cutline.data.image_files import is_image_name
from cutline.errors import CutlineError

EMBEDDED_IMAGE = "embeddedimage"  # A column that a reader adds for images stored inside the table.

# Names are compared as `plain_name` spells them. Within a role, the earlier name wins.
_SPELLINGS = {
    "image": f"{EMBEDDED_IMAGE} imagepath imgpath imagefilepath filename filepath path imagefile imagefilename "
    "imagename imgname image img file photo picture images painting",
    "url": "imageurl url",
    "id": "imageid cocoid imgid photoid",
    "row_id": "id key name",
    "folder": "artstyle",
    "split": "split setname datasplit partition subset set",
    "group": "group groupid",
    "domain": "domain",
    "features": "features featurefile featurepath featurespath",
    "error": "error",
    "caption_number": "commentnumber",
}
_ROLES = {role: names.split() for role, names in _SPELLINGS.items()}
# Best first. Each may be numbered, as in caption_1 and caption_2.
_CAPTION_TIERS = [
    re.compile(rf"({names})\d*")
    for names in (
        "caption|captionstr|utterance",
        "captions|referencestrs|(?:image|img|photo)captions?|captiontext",
        "texts?|sentences?|references?|refs?|raw|sentencesraw|descriptions?|imagedescription|alt|alttext",
        "comments?|prompt",
        r"\w+captions?",
    )
]
_FEATURES_FILE = re.compile(r"\.np[yz]\s*$", re.IGNORECASE)
_URL = re.compile(r"https?://\S+", re.IGNORECASE)
_NUMBERED_NAME = re.compile(r"([^#]+\.\w{1,4})#(?:[a-z]+#)?\d+", re.IGNORECASE)


class Row(NamedTuple):
    """One row of a table. What the table leaves out or blank is None."""

    source: str  # With `number`, where the row is: "photos.csv, line".
    number: int
    captions: tuple[str, ...]  # As written. Empty only if the row has no place for a caption.
    image: str | None = None  # A path or a URL.
    id: str | None = None
    split: str | None = None
    group: str | None = None
    domain: str | None = None
    features: str | None = None
    error: str | None = None  # Why `cutline caption` wrote no caption.

    @property
    def origin(self) -> str:
        return f"{self.source} {self.number}"

    @property
    def failed(self) -> bool:
        return self.error is not None and not any(self.captions)


@dataclass(frozen=True)
class Columns:
    """Where each role is found in a row."""

    names: tuple[str, ...]
    captions: tuple[int, ...]
    roles: dict[str, int]
    rivals: tuple[str, ...] = ()  # Columns with an equal claim to hold the captions.

    @property
    def names_images(self) -> bool:
        return any(role in self.roles for role in ("image", "url", "id", "row_id", "features"))

    def require_captions(self, origin: str) -> None:
        if self.rivals:
            rivals = " or ".join(map(repr, self.rivals))
            raise CutlineError(f"{origin}: the captions could be in {rivals}: name the right column 'caption'")
        if not self.captions:
            found = ", ".join(repr(name[:30]) for name in self.names[:12] if name) or "none"
            raise CutlineError(f"{origin}: no caption column (found {found}): name the one with captions 'caption'")

    def settled_by(self, cells: Sequence[Any]) -> "Columns":
        """Settle by a row of data what the names leave open: which column has images, and what `features` means."""
        place = self.roles.get("features", len(cells))
        if place < len(cells) and cells[place] and not _FEATURES_FILE.search(str(cells[place])):  # A product's, say.
            roles = {role: index for role, index in self.roles.items() if role != "features"}
            return replace(self, roles=roles).settled_by(cells)
        if "image" not in self.roles:
            for index, cell in enumerate(cells[: len(self.names)]):
                if index not in self.captions and isinstance(cell, str) and names_image_file(cell):
                    role = "url" if is_url(cell) else "image"
                    return replace(self, roles={role: index} | self.roles)
        return self

    def row(self, cells: Sequence[Any], source: str, number: int) -> Row:
        try:
            value = {role: cell_text(cells[index]).strip() or None for role, index in self.roles.items()}.get
            captions = [caption for index in self.captions for caption in _captions(cells[index])]
        except TypeError as error:
            raise CutlineError(f"{source} {number}: {error}") from error
        if len(self.captions) > 1:  # Images differ in how many of the columns they fill.
            captions = [caption for caption in captions if caption.strip()] or [""]
        image, key = value("image") or value("url"), value("id")
        if "image" not in self.roles:  # Beside an image column, a plain `id` usually counts rows.
            key = key or value("row_id")
        if key and names_image_file(key) and not value("image"):
            image = key = without_caption_number(key)
        image = image and without_caption_number(image)
        if image and value("folder") and "/" not in image:
            image = f"{value('folder')}/{image}"
        if self.names_images and not (image or key or value("features") or value("error")):
            raise CutlineError(f"{source} {number} names no image: fill it in on every row, or delete the row")
        details = value("split"), value("group"), value("domain"), value("features"), value("error")
        return Row(source, number, tuple(captions), image, key, *details)


@lru_cache(maxsize=256)  # The objects of a JSON file nearly all have the same keys.
def columns_named(names: tuple[str, ...]) -> Columns:
    plain = [plain_name(name) for name in names]
    roles = {}
    for role, spellings in _ROLES.items():
        if spelling := next((spelling for spelling in spellings if spelling in plain), None):
            roles[role] = plain.index(spelling)
    if "filename" in plain and EMBEDDED_IMAGE in plain:
        roles.setdefault("id", plain.index("filename"))
    for tier in _CAPTION_TIERS:
        if found := {index: match[1] for index, name in enumerate(plain) if (match := tier.fullmatch(name))}:
            rivals = tuple(names[index] for index in found) if len(set(found.values())) > 1 else ()
            return Columns(names, tuple(found), roles, rivals)
    return Columns(names, (), roles)


def plain_name(name: str) -> str:
    """`Image Name`, `image_name` and `imageName` are all `imagename`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:60]).casefold())


def without_caption_number(name: str) -> str:
    """Flickr's token files write `dog.jpg#0`, or with a language tag `dog.jpg#zhc#0`, for `dog.jpg`."""
    return match[1] if "#" in name and (match := _NUMBERED_NAME.fullmatch(name)) else name


def names_image_file(cell: str) -> bool:
    return is_image_name(without_caption_number(cell.strip()))


def is_url(text: str) -> bool:
    return _URL.match(text.strip()) is not None


def cell_text(cell: Any) -> str:
    """Text as it is, and a number as it was typed: 42.0 is "42"."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, int):
        return str(cell)
    if cell is None or cell != cell:  # pandas writes a blank as NaN.
        return ""
    if isinstance(cell, list | tuple | set | dict | bytes):
        raise TypeError(f"expected text or a number, found {repr(cell)[:60]}")
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _captions(cell: Any) -> list[str]:
    if isinstance(cell, str):
        return [cell]
    items = cell if isinstance(cell, list) else [cell]
    return [cell_text(item.get("raw", item.get("caption", item)) if isinstance(item, dict) else item) for item in items]
