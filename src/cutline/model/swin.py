"""Swin as GRIT runs it, over timm's modules and weights.

timm's own forward pass rolls a map before it pads it, and shrinks the window on small maps; GRIT's weights need
neither. Here tokens stay in one flat row. Padding, rolling, cutting into windows and splitting into heads are a single
gather, so padded tokens are never projected.
"""

from typing import Any, NamedTuple

import torch
from timm.layers import drop_path
from timm.models.swin_transformer import PatchMerging
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from cutline.model.devices import fuses_attention

_PATCH = 4


class _Windows(NamedTuple):
    """Indexes into vectors of one head's width."""

    inward: Tensor  # (3, windows, heads, cells): where each query, key and value is among the projected tokens.
    outward: Tensor  # (tokens, heads): where each token's result is among the windows.
    apart: Tensor | None  # (windows, 1, cells, cells): -100 between cells that only the roll brought together.


class Swin(nn.Module):
    relative_places: Tensor

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.patch_embed, self.layers = source.patch_embed, source.layers
        self.extra_level = PatchMerging(source.num_features, source.num_features)
        self.channels = [stage["num_chs"] for stage in source.feature_info[1:]] + [source.num_features]
        attention = self.layers[0].blocks[0].attn
        self.window = attention.window_size[0]
        self.register_buffer("relative_places", attention.relative_position_index.clone(), persistent=False)
        self.drop_path = 0.0  # Of the last block; it rises from 0 at the first.
        self.grad_checkpointing = False

    def forward(self, images: Tensor) -> list[Tensor]:
        """From (images, 3, height, width), maps (images, rows, columns, channels) at strides 8, 16, 32 and 64."""
        images = functional.pad(images, (0, -images.shape[3] % _PATCH, 0, -images.shape[2] % _PATCH))
        cells = self.patch_embed.norm(self.patch_embed.proj(images).permute(0, 2, 3, 1))
        maps, depth, blocks = [], 0, sum(len(stage.blocks) for stage in self.layers)
        for stage in self.layers:
            cells = stage.downsample(cells)
            heads = stage.blocks[0].attn.num_heads
            layouts = [_windows(cells, self.window, shift, heads) for shift in (0, self.window // 2)]
            tokens = cells.flatten(1, 2)
            for index, block in enumerate(stage.blocks):
                arguments = block, tokens, layouts[index % 2], self.drop_path * depth / (blocks - 1)
                recompute = self.grad_checkpointing and torch.is_grad_enabled()
                tokens = (
                    checkpoint(self._block, *arguments, use_reentrant=False) if recompute else self._block(*arguments)
                )
                depth += 1
            cells = tokens.view(cells.shape)
            maps.append(cells)
        return [*maps[1:], self.extra_level(cells)]

    def _block(self, block: Any, tokens: Tensor, windows: _Windows, drop: float) -> Tensor:
        attention, images, channels = block.attn, tokens.shape[0], tokens.shape[2]
        head_width = channels // attention.num_heads
        # One token of zeros, at the end, stands for all the padding.
        projected = attention.qkv(functional.pad(block.norm1(tokens), (0, 0, 0, 1))).view(images, -1, head_width)
        queries, keys, values = (_take(projected, places) for places in windows.inward)
        if fuses_attention(tokens):
            attended = _fused_attention(queries, keys, values, self._bias(attention), windows.apart)
        else:
            scores = queries @ keys.transpose(3, 4) * attention.scale
            scores = scores + self._bias(attention).to(scores.dtype)
            if windows.apart is not None:
                scores = scores + windows.apart.to(scores.dtype)
            attended = scores.softmax(dim=4) @ values
        attended = _take(attended.view(images, -1, head_width), windows.outward)
        tokens = tokens + drop_path(attention.proj(attended.view(images, -1, channels)), drop, self.training)
        return tokens + drop_path(block.mlp(block.norm2(tokens)), drop, self.training)

    def _bias(self, attention: Any) -> Tensor:
        return attention.relative_position_bias_table[self.relative_places].permute(2, 0, 1)  # (heads, cells, cells)

    def set_grad_checkpointing(self, enable: bool) -> None:
        self.grad_checkpointing = enable

    def stem(self) -> list[nn.Module]:
        """What GRIT keeps frozen while it learns to caption: all before the second stage's blocks."""
        return [self.patch_embed, self.layers[0], self.layers[1].downsample]


def _fused_attention(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, apart: Tensor | None) -> Tensor:
    """The kernel takes four axes. Windows count as more heads, so that all images share one mask."""
    mask = (bias if apart is None else bias + apart).to(queries.dtype).expand(queries.shape[1], -1, -1, -1)
    queries, keys, values, mask = (part.flatten(1, 2) for part in (queries, keys, values, mask[None].contiguous()))
    return functional.scaled_dot_product_attention(queries, keys, values, mask).contiguous()


def _take(vectors: Tensor, places: Tensor) -> Tensor:
    return vectors.index_select(1, places.flatten()).unflatten(1, places.shape)


def _windows(cells: Tensor, size: int, shift: int, heads: int) -> _Windows:
    height, width = cells.shape[1:3]
    down, across = (height + size - 1) // size, (width + size - 1) // size

    def count(end: int) -> Tensor:
        return torch.arange(end, device=cells.device)

    def by_window(values: Tensor) -> Tensor:
        return values.view(down, size, across, size).transpose(1, 2).reshape(-1, size * size)

    def rolled(places: Tensor, by: int, length: int) -> Tensor:
        places = places + by
        return places + length * ((places < 0).long() - (places >= length).long())

    y, x = rolled(count(down * size), shift, down * size)[:, None], rolled(count(across * size), shift, across * size)
    token = by_window(torch.where((y < height) & (x < width), y * width + x, height * width))
    inward = (token[:, None] * 3 + count(3).view(3, 1, 1, 1)) * heads + count(heads)[:, None]
    apart = None
    if shift:
        zone = by_window(2 * (y < shift) + (x < shift))
        apart = (zone[:, None, :, None] != zone[:, None, None]) * -100.0

    y, x = rolled(count(height), -shift, down * size)[:, None], rolled(count(width), -shift, across * size)
    window, cell = y // size * across + x // size, y % size * size + x % size
    return _Windows(inward, (window.view(-1, 1) * heads + count(heads)) * size**2 + cell.view(-1, 1), apart)
