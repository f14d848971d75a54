"""The torch engine with pinned uploads, the decoder's step in a CUDA graph and, if asked, a compiled backbone."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch._dynamo.exc import TorchDynamoException

from cutline.errors import CutlineError
from cutline.inference.static_step import StaticSteps
from cutline.inference.torch_engine import TorchEngine
from cutline.model.whole import Model
from cutline.search.beam import Search, Step
from cutline.search.state import DecoderState


class AcceleratedEngine(TorchEngine):
    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype, *, compiled: bool) -> None:
        super().__init__(model, device, dtype)
        self.turn = threading.Lock()  # The buffers hold one search, on a CPU too.
        self.steps = StaticSteps(model.network, device, dtype)
        self.uploads = None
        if device.type == "cuda":
            self.batch_size = 128  # A step costs nearly the same for many images as for few.
            # torch deals streams out of a pool for each priority, so this is never one that a graph is captured on.
            self.uploads = torch.cuda.Stream(device, priority=-1)
        if compiled:
            self.backbone = torch.compile(self.backbone)
        for module in model.network.decoder.modules():
            if isinstance(module, nn.Linear):
                module.to(dtype)  # Or autocast would do it in every step.

    @contextmanager
    def searching(self, pixels: Sequence[np.ndarray], search: Search) -> Iterator[tuple[Step, DecoderState]]:
        batches = self.batches(pixels)  # While another thread has its turn.
        with self.turn:
            try:
                yield self.steps.begin(self.remember(batches), search)
            except TorchDynamoException as error:
                cause = str(error).strip().partition("\n")[0]
                raise CutlineError(f"torch.compile failed ({cause}); use --accelerate on") from error
            except RuntimeError:  # If memory ran out, the graphs for larger batches must give theirs back.
                self.steps = StaticSteps(self.model.network, self.device, self.dtype)
                raise

    def upload(self, pixels: Sequence[np.ndarray]) -> Tensor:
        if self.uploads is None:
            return super().upload(pixels)
        with torch.cuda.stream(self.uploads):
            pinned = torch.empty(len(pixels), *pixels[0].shape, dtype=torch.uint8, pin_memory=True)
            np.stack(pixels, out=pinned.numpy())
            uploaded = pinned.to(self.device, non_blocking=True)
        self.uploads.synchronize()  # This thread waits for the copy; the GPU's other work does not.
        uploaded.record_stream(torch.cuda.current_stream(self.device))  # Keeps its memory from the next upload.
        return uploaded
