"""COCO instances, and the data sets that borrow the format, such as Objects365."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Raw, Struct

from cutline.data.boxes.collecting import Collector, Picture, Reading
from cutline.data.boxes.documents import Id, Side, decoded, read_document
from cutline.data.checks import Finding
from cutline.data.tables.columns import cell_text
from cutline.errors import CutlineError


class _Document(Struct):
    images: list[Raw]
    annotations: list[Raw] = []
    categories: list[Raw] = []


class _Image(Struct):
    id: Id
    file_name: str
    width: Side
    height: Side


class _Category(Struct):
    id: Id
    name: str


class _Owned(Struct, gc=False):
    image_id: Id


class _Annotation(_Owned, gc=False):
    category_id: Id
    bbox: tuple[float, float, float, float]
    iscrowd: bool | Annotated[float, Meta(ge=0, le=1, multiple_of=1)] | None = None


def read_coco(path: Path, reading: Reading) -> Collector:
    document = read_document(path, _Document, "a COCO instances file")
    collector, report = Collector(path, reading), reading.report
    names = _category_names(document.categories, path, report.broken_boxes)
    if document.annotations and not names:
        raise CutlineError(f"{path} names no classes: it needs a list of 'categories' with 'id' and 'name'")

    pictures: dict[str, Picture | None] = {}
    for number, image in decoded(document.images, _Image, f"{path}, images entry", report.broken_images):
        picture = Picture(cell_text(image.id), image.file_name, (image.width, image.height))
        if pictures.setdefault(picture.id, picture) != picture:
            pictures[picture.id] = None  # Its boxes could belong to either.
            report.broken_images.add(f"{path}, images entry {number}: two images have the id {picture.id}")
    owners = {key: collector.add_picture(picture) for key, picture in pictures.items() if picture}

    source, broken_before = f"{path}, annotations entry", report.broken_boxes.count
    for number, box in decoded(document.annotations, _Annotation, source, report.broken_boxes):
        try:
            if (owner := owners.get(cell_text(box.image_id))) is None:
                raise ValueError(f"its image_id {box.image_id} is not among the usable images")
            if (name := names.get(cell_text(box.category_id))) is None:
                raise ValueError(f"its category_id {box.category_id} is not among the categories")
            collector.add_pixel_box(owner, box.bbox, name, bool(box.iscrowd))
        except ValueError as error:
            report.broken_boxes.add(f"{source} {number}: {error}")
    collector.background.update(range(len(owners)))
    if report.broken_boxes.count > broken_before:  # Read again, since a malformed box can still name its image.
        named = decoded(document.annotations, _Owned, source, Finding())
        collector.background -= {owners.get(cell_text(box.image_id)) for _, box in named}
    return collector


def _category_names(entries: list[Raw], path: Path, faults: Finding) -> dict[str, str]:
    names: dict[str, str] = {}
    for number, category in decoded(entries, _Category, f"{path}, categories entry", faults):
        if (first := names.setdefault(cell_text(category.id), category.name)) != category.name:
            raise CutlineError(
                f"{path}, categories entry {number}: the id {category.id} is both {first!r} and {category.name!r}: "
                "give each class its own"
            )
    return names
