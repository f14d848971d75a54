"""`cutline detect`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cutline.cli.options import PATH, device_option, label_options
from cutline.console import say
from cutline.errors import CutlineError, ImageError, require_extra
from cutline.files import written_aside

if TYPE_CHECKING:
    from cutline.inference.detecting import Found


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--model", metavar="M", required=True, help="A detector, or a captioner that was built on one.")
@click.option("--threshold", metavar="P", default=0.3, type=click.FloatRange(0, 1), help="The lowest score to report.")
@click.option("--draw", metavar="DIR", type=PATH, help="Also draw the boxes on copies of the pictures, in DIR.")
@click.option("--overwrite", is_flag=True, help="Replace pictures that are already in that folder.")
@label_options
@device_option
def detect(
    paths: tuple[str, ...],
    model: str,
    threshold: float,
    draw: Path | None,
    overwrite: bool,
    classes: Path | None,
    attributes: Path | None,
    device: str,
) -> None:
    """Find objects, and print a line of JSON for each image. PATH is an image or a folder to search."""
    require_extra("torch", "detection", "torch", "timm")
    from cutline.batch.inputs import expand_folders
    from cutline.batch.names import printable, quote_name, to_json
    from cutline.data.boxes import read_label_list
    from cutline.data.images import load_image
    from cutline.inference.detecting import ObjectFinder
    from cutline.inference.drawing import drawn

    images = list(expand_folders(paths, say))
    if not images:
        raise CutlineError("found no images")
    targets = _targets(images, draw, overwrite) if draw else {}
    names = (
        read_label_list(classes) if classes else (),
        read_label_list(attributes, attributes=True) if attributes else (),
    )
    find, failed = ObjectFinder(model, device, *names), 0
    for path in images:
        try:
            image = load_image(path)
        except ImageError as error:
            say(f"cutline: {quote_name(path)}: {printable(error.reason)}")
            row, failed = {"error": error.reason}, failed + 1
        else:
            objects = find(image, threshold)
            row = {"width": image.width, "height": image.height, "objects": [_fields(found) for found in objects]}  # type: ignore[dict-item]
            if path in targets:
                targets[path].parent.mkdir(parents=True, exist_ok=True)
                with written_aside(targets[path]) as aside:
                    drawn(image, objects).save(aside, "JPEG", quality=90)
        click.echo(to_json({"path": path, **row}).encode())
    sys.exit(1 if failed else 0)


def _fields(found: "Found") -> dict[str, Any]:
    return {
        "class": found.label,
        "score": round(found.score, 4),
        "box": [round(side, 2) for side in found.box],
        "attributes": [{"attribute": label, "score": round(score, 4)} for label, score in found.attributes],
    }


def _targets(images: list[str], folder: Path, overwrite: bool) -> dict[str, Path]:
    """The images keep their whole names and their places below the folder that they share, so no two collide."""
    from os.path import abspath, commonpath

    sources = {path: Path(abspath(path)) for path in images}  # noqa: PTH100 (a link keeps its own name)
    root = commonpath([source.parent for source in sources.values()])
    targets = {path: folder / f"{source.relative_to(root)}.boxes.jpg" for path, source in sources.items()}
    if not overwrite and (taken := next((target for target in targets.values() if target.exists()), None)):
        raise CutlineError(f"{taken} is already there; choose another folder for --draw, or add --overwrite")
    return targets
