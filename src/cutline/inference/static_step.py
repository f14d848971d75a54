"""The decoder's step over fixed buffers, which is what a CUDA graph needs. On a CPU the same step runs eagerly."""

import threading
from collections.abc import Callable
from functools import partial

import array_api_compat.torch as xp
import torch
from torch import Tensor

from cutline.inference.torch_engine import decode_flat, flatten, plain_step
from cutline.model.decoder import Memory
from cutline.model.devices import autocast
from cutline.model.network import Network
from cutline.search.beam import Search, Step
from cutline.search.state import DecoderState, cached_step

MOST_GRAPHS = 16
_ALIGNMENT = 16  # Fused attention copies a mask whose rows are not aligned.
_WARM_UPS = 3
_CAPTURING = threading.Lock()  # A process can capture one graph at a time.


class StaticStep:
    """Serves one search at a time. Images that are padding, or finished, are still computed but never read."""

    def __init__(self, network: Network, like: Memory, images: int, search: Search, dtype: torch.dtype) -> None:
        self.network, self.dtype = network, dtype
        self.memory = [
            {name: tuple(part.new_ones(images, *part.shape[1:]) for part in parts) for name, parts in layer.items()}
            for layer in like
        ]
        keys, room = flatten(like)[0], -(-search.max_tokens * search.beam // _ALIGNMENT) * _ALIGNMENT
        self.past = [keys.new_zeros(images, keys.shape[1], room, keys.shape[3]) for _ in range(2 * len(like))]
        self.tokens, self.positions = (keys.new_zeros(images, search.beam, dtype=torch.int64) for _ in range(2))
        self.visible = keys.new_ones(images, search.beam, room, dtype=torch.bool)
        self.places = torch.arange(search.beam, device=keys.device)  # Where in `past` these tokens go.
        self.replay: Callable[[], Tensor] | None = None

    def run(self) -> Tensor:
        """Log-probabilities (images, beams, vocabulary). It reads the buffers alone, and never waits for the device."""
        # A graph must not point at autocast's cached copies of the weights, which are freed.
        with torch.no_grad(), autocast(self.tokens.device, self.dtype, cache=False):
            inputs = self.tokens, self.positions, self.visible, flatten(self.memory), self.past
            return decode_flat(self.network, self.memory, *inputs, self.places)[0]

    def begin(self, memory: Memory) -> tuple[Step, DecoderState]:
        arrays = flatten(memory)
        for buffer, array in zip(flatten(self.memory), arrays, strict=True):
            buffer[: len(array)] = array
        # A hidden value still counts if it is not a number. So the cache is wiped, and even unused beams see one key.
        for buffer in self.past:
            buffer.zero_()
        self.visible[:, :, 0], self.visible[:, :, 1:] = True, False
        # The state's memory is each image's row in the buffers, so it follows the images that the search keeps.
        rows = torch.arange(len(arrays[0]), device=self.tokens.device)
        return partial(cached_step, self._decode), DecoderState(xp, [rows], [], self.visible[: len(rows), :1, :0])

    def _decode(
        self, tokens: Tensor, positions: Tensor, visible: Tensor, memory: list[Tensor], past: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        (rows,), (_, beams, cached) = memory, visible.shape
        self.tokens[rows, :beams], self.positions[rows, :beams] = tokens, positions
        self.visible[rows, :beams, :cached] = visible
        # The first step has one beam. What the others write then is overwritten in the second.
        torch.arange(cached - beams, cached - beams + len(self.places), out=self.places)
        return (self.replay or self.run)()[rows, :beams], past


class StaticSteps:
    """A step for each of the first MOST_GRAPHS shapes. Any further shape gets the plain step.

    None is dropped alone: freeing a graph can free cuBLAS's workspace under the others that were captured on its
    stream (pytorch issue 193402). They also share their scratch memory, so only one may run at a time.
    """

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        self.network, self.device, self.dtype = network, device, dtype
        self.steps: dict[object, StaticStep] = {}
        self.capture = _Capture(device) if device.type == "cuda" else None

    def begin(self, memory: Memory, search: Search) -> tuple[Step, DecoderState]:
        arrays = flatten(memory)
        images = 1 << (len(arrays[0]) - 1).bit_length()  # The next power of two.
        shape = images, search.beam, search.max_tokens, *(array.shape[1:] for array in arrays)
        if shape not in self.steps:
            if len(self.steps) == MOST_GRAPHS:
                return plain_step(self.network, memory, self.dtype)
            step = StaticStep(self.network, memory, images, search, self.dtype)
            step.replay = self.capture(step.run) if self.capture else None
            self.steps[shape] = step
        return self.steps[shape].begin(memory)


class _Capture:
    def __init__(self, device: torch.device) -> None:
        self.device, self.stream, self.pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def __call__(self, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """A function that does what `run` does, and returns the same tensor each time."""
        graph = torch.cuda.CUDAGraph()
        with _CAPTURING, torch.cuda.device(self.device):
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                for _ in range(_WARM_UPS):  # Libraries set themselves up on first use, which cannot be captured.
                    run()
                self.stream.synchronize()
                # In the default mode, another thread's upload would spoil the capture.
                with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                    output = run()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay
