"""Chooses what runs a model, and in which precision."""

import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol

import numpy as np

from cutline.errors import UsageError, require_extra
from cutline.folder.model_folder import ModelFolder
from cutline.inference import ACCELERATIONS, PRECISIONS
from cutline.inference.halving import must_fit
from cutline.search.beam import Search, Step
from cutline.search.state import DecoderState

if TYPE_CHECKING:
    from cutline.inference.locating import Locator

# The backbones, streams and merging on which int8's loss in CIDEr has been measured to be about one point or less.
_INT8_MEASURED = {
    ("vit_base_patch16_siglip_224.webli", ("summary",), (184, 170, 152, 134, 118, 102, 88, 76, 64, 54, 44, 36)),
    ("vit_base_patch16_siglip_224.webli", ("summary",), ()),
    ("vit_base_patch32_clip_quickgelu_224.openai", ("summary",), ()),
}


class Engine(Protocol):
    batch_size: int
    parallel_batches: int
    mixes_shapes: bool  # Whether one search can take images of several shapes.

    def searching(
        self, pixels: Sequence[np.ndarray], search: Search
    ) -> AbstractContextManager[tuple[Step, DecoderState]]:
        """Look at images, for a search that lasts as long as the block. Safe to call from several threads at once."""


class Member:
    """One model of a captioner. Its engine starts on first use."""

    def __init__(self, folder: ModelFolder, precision: str, device: str, accelerate: str = "off") -> None:
        self.folder, self.preprocessing = folder, folder.require_backbone().preprocessing
        self.precision, self._start = choose_engine(folder, precision, device, accelerate)
        self._engine: Engine | None = None
        self._locator: Locator | None = None
        self._starting = threading.RLock()

    @property
    def engine(self) -> Engine:
        with self._starting, must_fit("the model"):
            self._engine = self._engine or self._start()
        return self._engine

    @property
    def locator(self) -> "Locator":
        from cutline.inference.locating import Locator
        from cutline.inference.onnx_engine import OnnxEngine

        with self._starting:
            if not self._locator:
                engine = self.engine if isinstance(self.engine, OnnxEngine) else OnnxEngine(self.folder, int8=False)
                self._locator = Locator(self.folder, engine)
        return self._locator


def choose_engine(
    folder: ModelFolder, precision: str, device: str, accelerate: str
) -> tuple[str, Callable[[], Engine]]:
    """Check the choice now. Returns the precision that it comes to, and the function that starts the engine."""
    if precision not in PRECISIONS:
        raise UsageError(f"unknown precision {precision!r}; use one of {', '.join(PRECISIONS)}")
    if accelerate not in ACCELERATIONS:
        raise UsageError(f"accelerate must be one of {', '.join(ACCELERATIONS)}, got {accelerate!r}")
    accelerated = accelerate != "off"
    if folder.exported and (device not in ("auto", "cpu") or precision == "bfloat16" or accelerated):
        raise UsageError(f"{folder.path} is an export, which runs on the CPU in float32 or int8")
    if accelerated and precision == "int8":
        raise UsageError("--accelerate runs in float32 or bfloat16, not in int8")
    if accelerated and not (device.startswith(("cpu", "cuda")) or (device == "auto" and _has_cuda())):
        raise UsageError("--accelerate needs an NVIDIA GPU and the torch extra; --device cpu runs its steps slowly")
    if device == "auto" and (precision == "int8" or folder.exported or not _has_cuda()):
        device = "cpu"
    if device == "cpu" and folder.has_graphs and precision != "bfloat16" and not accelerated:
        from cutline.inference.onnx_engine import OnnxEngine
        from cutline.inference.sessions import int8_pair_limit

        int8 = precision == "int8" or (precision == "auto" and _int8_pays(folder))
        name = "float32" if not int8 else "int8,no-vnni" if int8_pair_limit() == 127 else "int8"
        return name, lambda: OnnxEngine(folder, int8=int8)
    if precision == "int8":
        raise UsageError("int8 runs on the CPU, for a model folder that has its graphs; use --precision float32")

    needs = (
        "bfloat16" if precision == "bfloat16" else f"device {device}" if device != "cpu" else "a model without graphs"
    )
    require_extra("torch", "--accelerate" if accelerated else needs, "torch", "timm", "array_api_compat")
    import torch

    from cutline.inference.accelerated_engine import AcceleratedEngine
    from cutline.inference.torch_engine import TorchEngine
    from cutline.model.devices import choose_device
    from cutline.model.whole import Model

    chosen, name = choose_device(device), "bfloat16" if precision == "bfloat16" else "float32"
    engine = partial(AcceleratedEngine, compiled=accelerate == "compile") if accelerated else TorchEngine
    return name, lambda: engine(Model.read(folder), chosen, getattr(torch, name))


def _int8_pays(folder: ModelFolder) -> bool:
    from cutline.inference.sessions import cpu_features

    backbone = folder.require_backbone()
    measured = (backbone.name, folder.config.architecture.streams, backbone.tokens_kept) in _INT8_MEASURED
    fast_integers = cpu_features.get("AVX2") or cpu_features.get("ASIMDDP")
    return bool(measured and fast_integers and not folder.holds_backbone)


def _has_cuda() -> bool:
    """Importing torch takes longer than a caption, so look for NVIDIA's driver first."""
    if not find_spec("timm") or not shutil.which("nvidia-smi"):
        return False
    import torch

    return torch.cuda.is_available()
