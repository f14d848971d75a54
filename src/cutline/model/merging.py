"""A ViT that merges similar patch tokens as it goes, so that its later blocks have fewer to work on.

The idea, and attention in proportion to a token's size, are from ToMe (Bolya et al. 2023). Here the tokens that draw
little attention are merged first, which moves SigLIP's embedding much less. Every image keeps as many tokens, so
shapes are static and no image depends on its batch.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from timm.models import VisionTransformer
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from cutline.errors import UsageError


def check_merging(network: Any, streams: Sequence[str], tokens_kept: Sequence[int]) -> None:
    pools = isinstance(network, VisionTransformer) and network.global_pool == "map"
    if not pools or (network.num_prefix_tokens and not network.pool_include_prefix) or tuple(streams) != ("summary",):
        raise UsageError("backbone.tokens_kept needs a SigLIP backbone, and the summary stream alone; or set it to []")
    blocks, patches = len(network.blocks), network.patch_embed.num_patches
    if len(tokens_kept) != blocks or any(after > before for before, after in pairwise([patches, *tokens_kept])):
        raise UsageError(
            f"backbone.tokens_kept needs {blocks} numbers, one for each block, that start at {patches} or below "
            f"and never rise; got {list(tokens_kept)}"
        )


def merged_summary(network: Any, images: Tensor, tokens_kept: Sequence[int]) -> Tensor:
    """What timm's `network(images)` gives, with `tokens_kept` tokens left after the attention of each block."""
    tokens = network.norm_pre(network._pos_embed(network.patch_embed(images)))
    sizes = torch.ones_like(tokens[:, None, :, 0], dtype=torch.float32)  # (images, 1, tokens): the patches in each.
    for block, count in zip(network.blocks, tokens_kept, strict=True):
        if network.grad_checkpointing and torch.is_grad_enabled():
            tokens, sizes = checkpoint(_merging_block, block, tokens, sizes, count, use_reentrant=False)
        else:
            tokens, sizes = _merging_block(block, tokens, sizes, count)
    return network.head(network.fc_norm(network.attn_pool(network.norm(tokens), attn_mask=sizes.log()[:, None])))


def _merging_block(block: Any, tokens: Tensor, sizes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    change, keys, attention = _attend(block.attn, block.norm1(tokens), sizes)
    tokens = tokens + block.ls1(change)
    if count < tokens.shape[1]:
        with torch.autocast(tokens.device.type, enabled=False):  # bfloat16 cannot rank near neighbours.
            drawn = sizes.repeat(1, 1, attention.shape[1]) @ attention.flatten(1, 2)
            tokens, sizes = _merge(tokens.float(), sizes, _groups(keys.float(), drawn, count))
    return tokens + block.ls2(block.mlp(block.norm2(tokens))), sizes


def _attend(layer: Any, tokens: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """timm's attention. It also gives its keys, and its weights (images, heads, tokens, tokens)."""
    projected = layer.qkv(tokens).unflatten(2, (3, layer.num_heads, -1))
    queries, keys, values = (projected[:, :, part] for part in range(3))  # Each (images, tokens, heads, head width).
    scores = queries.transpose(1, 2) @ keys.permute(0, 2, 3, 1) * layer.scale
    attention = (scores + sizes.log()[:, None]).softmax(dim=3)
    return layer.proj((attention @ values.transpose(1, 2)).transpose(1, 2).flatten(2)), keys.flatten(2), attention


def _groups(keys: Tensor, drawn: Tensor, count: int) -> Tensor:
    """(images, count, tokens): 1 where a token is in a group. `drawn` (images, 1, tokens) is the attention on each."""
    itself, products = torch.eye(keys.shape[1], device=keys.device), keys @ keys.mT
    shrink = (products * itself).sum(dim=2, keepdim=True).rsqrt()
    distances = (1 - itself) - products * shrink * shrink.mT  # Cosine, at most 2. Even a twin is further than itself.
    # A token is missed the more, the more attention it draws and the further it is from any that draws more still.
    missed = (distances + 4 * (drawn <= drawn.mT).float()).amin(dim=2) * drawn[:, 0].sqrt()
    leaders = missed.topk(count, dim=1).indices[:, :, None]
    nearest = distances.gather(1, leaders.expand(-1, -1, keys.shape[1])).argmin(dim=1, keepdim=True)
    return (nearest == torch.arange(count, device=keys.device)[:, None]).float()


def _merge(tokens: Tensor, sizes: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of each group, stretched to its members' mean length: a plain mean is shorter than any real token."""
    patches = groups * sizes
    sums, merged_sizes = patches @ tokens, patches.sum(dim=2, keepdim=True)
    return sums * (patches @ _lengths(tokens) / merged_sizes / _lengths(sums)), merged_sizes.mT


def _lengths(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(dim=2, keepdim=True).sqrt()  # ONNX Runtime's own norm is several times slower.
