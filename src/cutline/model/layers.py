"""The Transformer's parts, shared by the streams and the decoder."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cutline.folder.config import Architecture
from cutline.model.devices import fuses_attention

# Keys and values, each (images, heads, keys, head width); then, if some keys are hidden, a mask of the visible ones.
KeysValues = tuple[Tensor, ...]


class FixedPast(NamedTuple):
    """Earlier keys and values with room for more, so that new ones are written in place and no shape changes."""

    keys: Tensor
    values: Tensor
    places: Tensor  # (queries,): where the new ones go.


class Attention(nn.Module):
    """Keys and values are made apart from their use, so that callers can keep them."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, self.heads = architecture.width, architecture.heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def keys_values(
        self, source: Tensor, visible: Tensor | None, past: KeysValues | None = None, value_source: Tensor | None = None
    ) -> KeysValues:
        """`visible` is (images, queries or 1, keys), the keys of `past` first."""
        keys = self._split_heads(self.key(source))
        values = self._split_heads(self.value(source if value_source is None else value_source))
        if isinstance(past, FixedPast):
            keys, values = past.keys.index_copy_(2, past.places, keys), past.values.index_copy_(2, past.places, values)
        elif past:
            keys, values = torch.cat([past[0], keys], dim=2), torch.cat([past[1], values], dim=2)
        return (keys, values) if visible is None else (keys, values, visible[:, None])

    def forward(self, words: Tensor, keys_values: KeysValues) -> Tensor:
        queries = self._split_heads(self.query(words))
        attend = functional.scaled_dot_product_attention if fuses_attention(words) else _plain_attention
        return self.output(attend(queries, *keys_values).transpose(1, 2).flatten(2))  # type: ignore[arg-type]

    def _split_heads(self, vectors: Tensor) -> Tensor:
        return vectors.unflatten(2, (self.heads, -1)).transpose(1, 2)


def _plain_attention(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None = None) -> Tensor:
    scores = queries * queries.shape[3] ** -0.5 @ keys.transpose(2, 3)
    return (scores if visible is None else scores.masked_fill(~visible, -torch.inf)).softmax(dim=3) @ values


class Residual(nn.Module):
    """The wrapping of a sub-layer f: `residual(x, f(residual.enter(x)))` normalises before f or after the sum."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(architecture.width)
        self.dropout = nn.Dropout(0)  # The rate belongs to a training stage, which sets it.
        self.norm_before = architecture.norm == "before"

    def enter(self, vectors: Tensor) -> Tensor:
        return self.norm(vectors) if self.norm_before else vectors

    def forward(self, vectors: Tensor, change: Tensor) -> Tensor:
        vectors = vectors + self.dropout(change)
        return vectors if self.norm_before else self.norm(vectors)


class SelfAttention(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.attention, self.residual = Attention(architecture), Residual(architecture)

    def forward(
        self, vectors: Tensor, visible: Tensor | None, past: KeysValues | None = None
    ) -> tuple[Tensor, KeysValues]:
        entered = self.residual.enter(vectors)
        keys_values = self.attention.keys_values(entered, visible, past)
        return self.residual(vectors, self.attention(entered, keys_values)), keys_values[:2]


class FeedForward(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.widen = nn.Linear(architecture.width, architecture.hidden_width)
        self.activation = nn.GELU() if architecture.activation == "gelu" else nn.ReLU()
        self.narrow = nn.Linear(architecture.hidden_width, architecture.width)
        self.residual = Residual(architecture)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.residual(vectors, self.narrow(self.activation(self.widen(self.residual.enter(vectors)))))


def closing_norm(architecture: Architecture) -> nn.Module:
    """Layers that normalise before each sub-layer leave their sum unnormalised."""
    return nn.LayerNorm(architecture.width) if architecture.norm == "before" else nn.Identity()


def set_dropout(network: nn.Module, rate: float) -> None:
    for module in network.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
