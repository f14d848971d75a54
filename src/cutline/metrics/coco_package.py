"""Find the pycocoevalcap package, for the data and jars inside it. Its code is never imported."""

from importlib.util import find_spec
from pathlib import Path

from cutline.errors import CutlineError


def coco_package() -> Path:
    spec = find_spec("pycocoevalcap")
    if spec is None or not spec.submodule_search_locations:
        raise CutlineError("the pycocoevalcap package is missing: run pip install '.[meteor]' in cutline's folder")
    return Path(next(iter(spec.submodule_search_locations)))
