"""Runs the torch modules themselves: on a GPU, in bfloat16, in training, and for a model that has no graphs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import groupby
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cutline.folder.config import Stream
from cutline.model.backbone import padded
from cutline.model.decoder import Memory, Past
from cutline.model.devices import autocast
from cutline.model.layers import FixedPast
from cutline.model.network import Network
from cutline.model.streams import Tokens
from cutline.model.whole import Model
from cutline.search.beam import Hypothesis, Search, Step, beam_search
from cutline.search.state import DecoderState, cached_step

_CELLS_STEP = 64  # Grids that vary are padded to a multiple of it, so the decoder meets few shapes. GRIT's fit in one.


class TorchEngine:
    mixes_shapes = True

    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype) -> None:
        assert model.backbone
        self.model, self.device, self.dtype = model.to(device), device, dtype
        self.backbone: Callable[[Tensor], dict[Stream, Tensor]] = model.backbone
        self.sizes_vary = model.backbone.preprocessing.sizes_vary
        self.batch_size = 8 if device.type == "cpu" else 64
        self.parallel_batches = 2  # One decodes its images while the other runs the network.
        # Batches take turns on a GPU, so that one which runs out of memory is itself too large.
        self.turn: AbstractContextManager[Any] = nullcontext() if device.type == "cpu" else threading.Lock()

    @contextmanager
    def searching(self, pixels: Sequence[np.ndarray], search: Search) -> Iterator[tuple[Step, DecoderState]]:
        with self.turn:
            yield self.begin(pixels)

    def begin(self, pixels: Sequence[np.ndarray]) -> tuple[Step, DecoderState]:
        return plain_step(self.model.network, self.remember(self.batches(pixels)), self.dtype)

    def batches(self, pixels: Sequence[np.ndarray]) -> list[Tensor]:
        """One on the device for each run of equal shapes."""
        return [self.upload(list(run)) for _, run in groupby(pixels, np.shape)]

    def upload(self, pixels: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(pixels)).to(self.device)

    def remember(self, batches: Sequence[Tensor]) -> Memory:
        """The backbone takes each shape apart, since padding would change its features. The decoder takes them all."""
        features: dict[Stream, Tensor | Tokens] = {}
        with torch.no_grad(), autocast(self.device, self.dtype):
            seen = [self.backbone(pixels) for pixels in batches]
            for stream in seen[0]:
                parts = [batch[stream] for batch in seen]
                features[stream] = _padded_grids(parts) if stream == "grid" and self.sizes_vary else torch.cat(parts)
            return self.model.network.remember(features)


def _padded_grids(batches: list[Tensor]) -> Tokens:
    cells, visible = padded([grid for batch in batches for grid in batch])
    assert visible is not None
    more = -cells.shape[1] % _CELLS_STEP
    return Tokens(functional.pad(cells, (0, 0, 0, more)), functional.pad(visible, (0, more)))


@torch.no_grad()
def search_memory(network: Network, memory: Memory, search: Search) -> list[list[Hypothesis]]:
    return beam_search(*_begin(network, memory), search)


def plain_step(network: Network, memory: Memory, dtype: torch.dtype) -> tuple[Step, DecoderState]:
    step, state = _begin(network, memory)
    return torch.no_grad()(autocast(state.device, dtype)(step)), state


def _begin(network: Network, memory: Memory) -> tuple[Step, DecoderState]:
    state = DecoderState.begin(xp, [array.detach() for array in flatten(memory)], layers=len(memory))
    return partial(cached_step, partial(decode_flat, network, memory)), state


def flatten(memory: Memory) -> list[Tensor]:
    return [array for layer in memory for keys_values in layer.values() for array in keys_values]


def decode_flat(
    network: Network,
    layout: Memory,
    tokens: Tensor,
    positions: Tensor,
    visible: Tensor,
    memory: list[Tensor],
    past: list[Tensor],
    places: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The decoder over flat lists, as the search and ONNX hold them. `layout` is any memory of the same structure.

    With `places`, the tokens' keys and values are written there in `past`, which then does not grow.
    """
    arrays = iter(memory)
    nested = [{name: tuple(next(arrays) for _ in parts) for name, parts in layer.items()} for layer in layout]
    pairs = zip(past[::2], past[1::2], strict=True)
    earlier: Past = [pair if places is None else FixedPast(*pair, places) for pair in pairs]
    logits, present = network.decoder(tokens, positions, visible, nested, earlier)
    return logits.float().log_softmax(dim=2), [array for keys_values in present for array in keys_values]
