"""An image's captions end to end in one row, so that it is encoded once and little is padding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cutline.model.decoder import Memory
from cutline.model.whole import Model

_PADDING = -100  # The target that cross_entropy ignores.


def caption_losses(
    model: Model, memory: Memory, captions: Sequence[Sequence[Sequence[int]]], label_smoothing: float = 0
) -> Tensor:
    """The negative log-probability of each caption, flat. `captions` holds, for each image, lists of target tokens."""
    shape = len(captions), max(sum(map(len, row)) for row in captions)
    targets, positions = np.full(shape, _PADDING), np.zeros(shape, np.int64)
    owners = np.zeros(shape, np.int64)  # Which caption each token belongs to, from 1; 0 is padding.
    count = 0
    for image, row in enumerate(captions):
        end = 0
        for caption in row:
            start, end, count = end, end + len(caption), count + 1
            targets[image, start:end], owners[image, start:end] = caption, count
            positions[image, start:end] = np.arange(len(caption))
    tokens = np.where(positions == 0, model.vocabulary.start, np.roll(targets, 1, axis=1))
    visible = (owners[:, :, None] == owners[:, None, :]) & np.tri(shape[1], dtype=bool)

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(model.network.decoder.words.device)

    logits, _ = model.network.decoder(tensor(tokens), tensor(positions), tensor(visible), memory)
    losses = functional.cross_entropy(
        logits.flatten(0, 1), tensor(targets).flatten(), reduction="none", label_smoothing=label_smoothing
    )
    return losses.new_zeros(count + 1).index_add(0, tensor(owners).flatten(), losses)[1:]
