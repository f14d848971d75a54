"""Caption photos, train captioners and score captions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cutline.errors import CutlineError, ImageError

if TYPE_CHECKING:
    from cutline.inference.captioner import Captioner, load
    from cutline.inference.results import Caption, Failure
    from cutline.metrics.scoring import score
    from cutline.training.api import train

__version__ = "0.3.0"
__all__ = ["Caption", "Captioner", "CutlineError", "Failure", "ImageError", "load", "score", "train"]

# Imported on first use, so that each command pays only for the libraries it needs.
_HOMES = {
    "Caption": "cutline.inference.results",
    "Captioner": "cutline.inference.captioner",
    "Failure": "cutline.inference.results",
    "load": "cutline.inference.captioner",
    "score": "cutline.metrics.scoring",
    "train": "cutline.training.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cutline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
