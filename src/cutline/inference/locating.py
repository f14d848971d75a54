"""Where a model looks for each word: its cross-attention, averaged over heads and layers."""

import math
from itertools import accumulate, pairwise

import numpy as np
from PIL import Image

from cutline.folder.model_folder import ModelFolder
from cutline.folder.preprocessing import crop_margins, resized
from cutline.inference.onnx_engine import OnnxEngine
from cutline.inference.results import Area, WordFocus
from cutline.inference.sessions import open_session, prepared_graph
from cutline.search.state import DecoderState

_AREAS_FOR_A_WORD = 12


class Locator:
    def __init__(self, folder: ModelFolder, engine: OnnxEngine) -> None:
        assert folder.config.backbone
        self.engine, self.vocabulary, self.backbone = engine, folder.vocabulary, folder.config.backbone
        self.architecture = folder.config.architecture
        self.decoder = open_session(prepared_graph(folder, "decoder", int8=False, attention=True), threads=1)

    def __call__(self, image: Image.Image, caption: str) -> list[WordFocus]:
        words = caption.split()[: self.architecture.max_tokens]
        spelt = self.vocabulary.encode(words)
        tokens = [token for word in spelt for token in word][: self.architecture.max_tokens]
        if not tokens:
            return [WordFocus(word, ()) for word in words]
        pixels = resized(image, self.backbone.preprocessing)
        seen = self.engine.features([pixels])
        attention = self._attention(seen, tokens)  # (tokens, keys)
        places = np.concatenate([self._places(stream, seen, pixels) for stream in self.architecture.streams])
        margins = np.divide(crop_margins(image.size, self.backbone.preprocessing), image.size)
        places = places * np.tile(1 - 2 * margins, 2) + [*margins, 0, 0]
        attention *= places[:, 2] * places[:, 3] > 0

        found = []
        for word, (start, end) in zip(words, pairwise(accumulate(map(len, spelt), initial=0)), strict=True):
            weights = attention[start:end].sum(axis=0)
            strongest = [key for key in np.argsort(-weights)[:_AREAS_FOR_A_WORD] if weights[key] > 0]
            areas = (Area(*np.append(places[key], weights[key] / weights.max()).tolist()) for key in strongest)
            found.append(WordFocus(word, tuple(areas)))
        return found

    def _attention(self, seen: dict[str, np.ndarray], tokens: list[int]) -> np.ndarray:
        layers, count = self.architecture.decoder_layers, len(tokens)
        state = DecoderState.begin(np, self.engine.memory(seen), layers)
        before = np.array([[self.vocabulary.start, *tokens[:-1]]], np.int64)
        inputs = [before, np.arange(count, dtype=np.int64)[None], np.tri(count, dtype=bool)[None]]
        named = dict(zip(self.engine.decoder_inputs, [*inputs, *state.memory, *state.past], strict=True))
        # For each layer, a part for each source in the order of the streams: (1, heads, tokens, keys).
        parts = [part[0].mean(axis=0) for part in self.decoder.run(None, named)]
        return np.concatenate(parts, axis=1).reshape(count, layers, -1).mean(axis=1)

    def _places(self, stream: str, seen: dict[str, np.ndarray], pixels: np.ndarray) -> np.ndarray:
        """(keys, 4): left, top, width and height. A key that stands for the whole image has no size."""
        if stream == "summary":
            return np.zeros((self.architecture.summary_tokens, 4))
        if stream == "region":
            centres, sizes = np.split(seen["boxes"][0], 2, axis=1)
            starts, ends = (centres - sizes / 2).clip(0, 1), (centres + sizes / 2).clip(0, 1)
            return np.hstack([starts, ends - starts])
        cells, (height, width) = seen["grid"].shape[1], pixels.shape[:2]
        if self.backbone.multi_scale:
            shapes = [(rows, cells // rows) for rows in range(1, cells + 1) if cells % rows == 0]
            rows, columns = min(shapes, key=lambda shape: abs(math.log(shape[0] / shape[1] * width / height)))
        else:  # A ViT's class token and registers come before its square of patches.
            rows = columns = math.isqrt(cells)
        row, column = np.divmod(np.arange(rows * columns), columns)
        places = np.stack([column, row, np.ones_like(row), np.ones_like(row)], axis=1) / ((columns, rows) * 2)
        return np.vstack([np.zeros((cells - len(places), 4)), places])
