"""Any timm model as a source of features for the streams."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cutline.folder.config import BackboneConfig, Stream
from cutline.folder.download import fetch_checked
from cutline.folder.preprocessing import same_shapes
from cutline.model.catalog import CLIP_WEIGHTS
from cutline.model.merging import check_merging, merged_summary
from cutline.model.streams import Tokens
from cutline.model.transformers_layout import as_timm

_PIXELS_AT_ONCE = 32 * 224 * 224


class Backbone(nn.Module):
    """All that looks at pixels. `network` holds its weights."""

    mean: Tensor
    std: Tensor
    network: Any

    def __init__(self, config: BackboneConfig, streams: tuple[Stream, ...], *, download: bool = True) -> None:
        """Without `download` the weights are random, for a caller that has its own."""
        super().__init__()
        self.streams, self.preprocessing = streams, config.preprocessing
        self.network, self.tokens_kept = self._build(config, download), config.tokens_kept
        if self.tokens_kept:
            check_merging(self.network, streams, self.tokens_kept)
        self.register_buffer("mean", 255 * torch.tensor(self.preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(self.preprocessing.std).view(3, 1, 1), persistent=False)
        self.eval()

    def _build(self, config: BackboneConfig, download: bool) -> nn.Module:
        # CLIP's head projects into the joint image-text space. Any other head is a classifier, of no use here.
        is_clip = config.weights and config.weights.filename == CLIP_WEIGHTS
        return timm_model(config, download, **sized(config), **({} if is_clip else {"num_classes": 0}))

    @property
    def trunk(self) -> Any:
        """The part that was pretrained."""
        return self.network

    def train(self, mode: bool = True) -> Self:
        """The trunk stays in evaluation mode: a pass is too small for batch statistics."""
        super().train(mode)
        self.trunk.eval()
        return self

    def forward(self, pixels: Tensor) -> dict[Stream, Tensor]:
        """uint8 (images, height, width, 3) to a grid (images, cells, channels) and a summary (images, channels)."""
        if self.tokens_kept:
            return {"summary": merged_summary(self.network, self._normalised(pixels), self.tokens_kept)}
        maps = self.network.forward_features(self._normalised(pixels))
        features: dict[Stream, Tensor] = {}
        for stream in self.streams:
            features[stream] = self._as_tokens(maps) if stream == "grid" else self.network.forward_head(maps)
        return features

    def together(self, images: Sequence[np.ndarray]) -> dict[Stream, Any]:
        """The features of a training pass."""
        return self(self.stacked(images))

    def each_alone(self, images: Sequence[np.ndarray]) -> dict[Stream, Any]:
        """The features that each image has on its own. Grids of different lengths come as Tokens."""
        most = max(1, _PIXELS_AT_ONCE // (self.preprocessing.width * self.preprocessing.height))
        found: dict[int, tuple[Tensor, ...]] = {}
        for group in same_shapes(image.shape for image in images):
            for places in (group[start : start + most] for start in range(0, len(group), most)):
                streams = self(self.stacked([images[place] for place in places])).values()
                found |= zip(places, zip(*streams, strict=True), strict=True)
        rows = zip(self.streams, zip(*(found[place] for place in range(len(images))), strict=True), strict=True)
        vary = self.preprocessing.sizes_vary
        return {stream: padded(row) if vary and stream == "grid" else torch.stack(row) for stream, row in rows}

    def stacked(self, images: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(images)).to(self.mean.device)

    def _normalised(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std

    def _as_tokens(self, maps: Tensor) -> Tensor:
        if maps.ndim == 3:  # A ViT's tokens, the class token among them.
            return maps
        return channels_last(self.network, maps).flatten(1, 2)

    def blank_pixels(self, images: int) -> Tensor:
        shape = (images, self.preprocessing.height, self.preprocessing.width, 3)
        return torch.zeros(shape, dtype=torch.uint8, device=self.mean.device)

    @torch.no_grad()
    def feature_widths(self) -> dict[Stream, int]:
        return {stream: features.shape[-1] for stream, features in self(self.blank_pixels(1)).items()}


def timm_model(config: BackboneConfig, download: bool, **options: Any) -> Any:
    source: dict[str, Any] | None = None
    if config.weights and download:
        path = fetch_checked(config.weights)
        source = {"file": str(path), "custom_load": False}
        if config.weights.repository.startswith("google/"):
            source = {"state_dict": as_timm(load_file(path)), "custom_load": False}
    return timm.create_model(config.name, pretrained=bool(source), pretrained_cfg_overlay=source, **options)


def sized(config: BackboneConfig) -> dict[str, Any]:
    """What timm must be told if the model is built for one size, and this is another."""
    card, size = timm.get_pretrained_cfg(config.name), (config.preprocessing.height, config.preprocessing.width)
    return {"img_size": size} if card and card.fixed_input_size and card.input_size[1:] != size else {}


def channels_last(network: nn.Module, maps: Tensor) -> Tensor:
    return maps if getattr(network, "output_fmt", "NCHW") == "NHWC" else maps.permute(0, 2, 3, 1)


def padded(rows: Sequence[Tensor]) -> Tokens:
    """Images' tokens (tokens, channels), however many each has."""
    visible = pad_sequence([row.new_ones(len(row), dtype=torch.bool) for row in rows], batch_first=True)
    return Tokens(pad_sequence(list(rows), batch_first=True), visible[:, None])
