"""Runs a model's graphs on the CPU with ONNX Runtime. Needs no torch."""

import os
from functools import partial

import numpy as np

from cutline.folder.model_folder import ModelFolder
from cutline.inference.sessions import open_session
from cutline.search.beam import Hypothesis, Search, beam_search
from cutline.search.state import DecoderState, cached_step


class OnnxEngine:
    batch_size = 8

    def __init__(self, folder: ModelFolder, *, int8: bool) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        # Whole batches side by side keep cores busier than one batch split among them, but each holds memory.
        self.parallel_batches = min(cores, 8)
        self.backbone = open_session(folder, "backbone", int8=int8, threads=cores)
        self.encoder = open_session(folder, "encoder", int8=False, threads=1)
        self.decoder = open_session(folder, "decoder", int8=False, threads=1)
        self.streams = folder.config.architecture.streams
        self.layers = folder.config.architecture.decoder_layers
        self.decoder_inputs = [value.name for value in self.decoder.get_inputs()]

    def features(self, pixels: list[np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip(self.streams, self.backbone.run(None, {"pixels": np.stack(pixels)}), strict=True))

    def search(self, pixels: list[np.ndarray], search: Search) -> list[list[Hypothesis]]:
        state = DecoderState.begin(np, self.encoder.run(None, self.features(pixels)), self.layers)
        return beam_search(partial(cached_step, self.decode), state, search)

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
