"""Cross-entropy: predict each token of the reference captions."""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
from torch import Tensor

from cutline.data.records import Record
from cutline.model.whole import Model
from cutline.training.feeds import Feed
from cutline.training.packing import caption_losses

_MOST_CAPTIONS_IN_A_ROW = 8  # Attention costs the square of a row's length.
_CAPTIONS_ENCODED_AT_ONCE = 10_000


class CrossEntropy:
    def __init__(self, model: Model, records: Sequence[Record], feed: Feed, label_smoothing: float = 0) -> None:
        self.model, self.feed, self.label_smoothing = model, feed, label_smoothing
        texts = [caption for record in records for caption in record.captions]
        limit, blocks, sizes = model.config.architecture.max_tokens, [], [0]
        for start in range(0, len(texts), _CAPTIONS_ENCODED_AT_ONCE):
            encoded = model.vocabulary.encode(texts[start : start + _CAPTIONS_ENCODED_AT_ONCE])
            # Training captions were checked against the limit. Validation captions may pass it.
            targets = [[*tokens, model.vocabulary.end][:limit] for tokens in encoded]
            blocks.append(np.fromiter(chain.from_iterable(targets), np.int32))
            sizes += map(len, targets)
        self.tokens, self.caption_starts = np.concatenate(blocks), np.cumsum(sizes)

        rows = [
            (index, min(_MOST_CAPTIONS_IN_A_ROW, len(record.captions) - first))
            for index, record in enumerate(records)
            for first in range(0, len(record.captions), _MOST_CAPTIONS_IN_A_ROW)
        ]
        self.record_of, counts = np.array(rows).T
        self.first_captions = np.cumsum([0, *counts])
        self.captions_per_example = len(texts) / len(rows)
        self.lengths = self.weights = np.diff(self.caption_starts[self.first_captions])

    def __call__(self, examples: np.ndarray) -> tuple[Tensor, dict[str, float]]:
        memory = self.model.network.remember(self.feed(self.record_of[examples]))
        captions = [self._captions(example) for example in examples]
        return caption_losses(self.model, memory, captions, self.label_smoothing).sum(), {}

    def _captions(self, example: int) -> list[list[int]]:
        starts = self.caption_starts[self.first_captions[example] : self.first_captions[example + 1] + 1]
        return [self.tokens[start:end].tolist() for start, end in pairwise(starts)]
