"""Find the pycocoevalcap package, for the data and jars inside it. Its code is never imported."""

from importlib.util import find_spec
from pathlib import Path


def coco_package() -> Path | None:
    spec = find_spec("pycocoevalcap")
    return next(map(Path, spec.submodule_search_locations or ()), None) if spec else None
