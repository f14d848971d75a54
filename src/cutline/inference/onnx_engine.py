"""Runs a model's graphs on the CPU with ONNX Runtime. Needs no torch."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from cutline.folder.model_folder import ModelFolder
from cutline.inference.sessions import open_session, prepared_graph
from cutline.search.beam import Search, Step
from cutline.search.state import DecoderState, cached_step

_MOST_BYTES_TWICE = 600e6  # GRIT's backbone in float32 takes 500 MB.


class OnnxEngine:
    batch_size, mixes_shapes = 8, False

    def __init__(self, folder: ModelFolder, *, int8: bool) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        # Whole batches side by side keep cores busier than one batch split among them, but each holds memory.
        self.parallel_batches = min(cores, 8)
        # They also lose time waiting for shared threads, so they load the backbone again with fewer.
        self._share = cores // self.parallel_batches
        self._prepared = prepared = prepared_graph(folder, "backbone", int8=int8)
        twice = cores > 1 and sum(file.stat().st_size for file in prepared.iterdir()) <= _MOST_BYTES_TWICE
        self.backbone = open_session(prepared, cores, spin=twice)
        self._narrow = None if twice else self.backbone
        self._searches, self._counting = 0, threading.Lock()
        # A wide decoder spends its steps reading weights. That pays for threads, and for integers.
        wide = folder.config.architecture.width >= 512
        self.encoder = open_session(prepared_graph(folder, "encoder", int8=False), cores if wide else 1)
        self.decoder = open_session(prepared_graph(folder, "decoder", int8=int8 and wide), cores if wide else 1)
        self.streams = folder.config.architecture.streams
        self.outputs = [value.name for value in self.backbone.get_outputs()]
        # Larger batches gain nothing in the backbone, and its activations would leave the CPU's cache.
        self.images_at_once = 1 if folder.require_backbone().multi_scale else 4
        self.layers = folder.config.architecture.decoder_layers
        self.decoder_inputs = [value.name for value in self.decoder.get_inputs()]

    def features(self, pixels: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """By stream; with a region stream, also its "boxes"."""
        batches = (np.stack(pixels[i : i + self.images_at_once]) for i in range(0, len(pixels), self.images_at_once))
        results = [self._backbone_now().run(None, {"pixels": batch}) for batch in batches]
        return dict(zip(self.outputs, map(np.concatenate, zip(*results, strict=True)), strict=True))

    def _backbone_now(self) -> Any:
        with self._counting:
            if self._searches < max(2, self.parallel_batches // 2 + 1):
                return self.backbone
            if not self._narrow:
                self._narrow = self.backbone
                with suppress(Exception):  # The cache may be gone by now, or memory short. That costs only speed.
                    self._narrow = open_session(self._prepared, self._share)
            return self._narrow

    def memory(self, features: dict[str, np.ndarray]) -> list[np.ndarray]:
        return self.encoder.run(None, {stream: features[stream] for stream in self.streams})

    @contextmanager
    def searching(self, pixels: Sequence[np.ndarray], search: Search) -> Iterator[tuple[Step, DecoderState]]:
        with self._counting:
            self._searches += 1
        try:
            yield self.begin(pixels)
        finally:
            with self._counting:
                self._searches -= 1

    def begin(self, pixels: Sequence[np.ndarray]) -> tuple[Step, DecoderState]:
        return partial(cached_step, self.decode), DecoderState.begin(
            np, self.memory(self.features(pixels)), self.layers
        )

    def decode(
        self,
        tokens: np.ndarray,
        positions: np.ndarray,
        visible: np.ndarray,
        memory: list[np.ndarray],
        past: list[np.ndarray],
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        inputs = dict(zip(self.decoder_inputs, [tokens, positions, visible, *memory, *past], strict=True))
        log_probs, *present = self.decoder.run(None, inputs)
        return log_probs, present
