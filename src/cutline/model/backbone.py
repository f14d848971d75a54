"""Any timm model as a source of features for the streams."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from cutline.errors import CutlineError
from cutline.files import sha256_of
from cutline.folder.config import BackboneConfig, Fit, HubFile, Preprocessing, Stream
from cutline.folder.download import fetch, fetch_checked

CLIP_WEIGHTS = "open_clip_model.safetensors"  # Holds both towers.


def describe_backbone(name: str, *, pretrained: bool, fit: Fit) -> BackboneConfig:
    """Pin a timm name to a weights file and to the preprocessing that those weights expect."""
    try:
        card = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise CutlineError(f"timm has no backbone called {name!r}; timm.list_pretrained() gives the names") from error
    assert card is not None
    architecture = name.partition(".")[0]
    # Some CLIP weights are listed under two names, and the plain one has the wrong activation.
    if "natively QuickGELU" in str(card.notes) and "quickgelu" not in architecture:
        architecture = architecture.replace("_clip_", "_clip_quickgelu_")

    weights = None
    if pretrained:
        if not card.hf_hub_id:
            raise CutlineError(f"timm lists no pretrained weights for {name}; set backbone.pretrained = false")
        is_clip = card.tag == "openai" or (card.hf_hub_filename or "").startswith("open_clip")
        filename = CLIP_WEIGHTS if is_clip else "model.safetensors"
        weights = HubFile(card.hf_hub_id, filename, sha256_of(fetch(card.hf_hub_id, filename)))

    _, height, width = card.input_size
    interpolation = "bilinear" if card.interpolation == "bilinear" else "bicubic"
    preprocessing = Preprocessing(width, height, fit, interpolation, card.mean, card.std, reduced_decoding=True)  # type: ignore[arg-type]
    return BackboneConfig(f"{architecture}.{card.tag}" if card.tag else architecture, weights, preprocessing)


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: BackboneConfig, streams: tuple[Stream, ...], *, download: bool = True) -> None:
        """Without `download` the weights are random, for a caller that has its own."""
        super().__init__()
        self.streams = streams
        self.preprocessing = config.preprocessing
        # CLIP's head projects into the joint image-text space. Any other head is a classifier, of no use here.
        head: dict[str, Any] = {} if config.weights and config.weights.filename == CLIP_WEIGHTS else {"num_classes": 0}
        source = None
        if config.weights and download:
            source = {"file": str(fetch_checked(config.weights)), "custom_load": False}
        self.network: Any = timm.create_model(
            config.name, pretrained=bool(source), pretrained_cfg_overlay=source, **head
        )
        self.register_buffer("mean", 255 * torch.tensor(self.preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(self.preprocessing.std).view(3, 1, 1), persistent=False)
        self.eval()

    def forward(self, pixels: Tensor) -> dict[Stream, Tensor]:
        """uint8 (images, height, width, 3) to a grid (images, cells, channels) and a summary (images, channels)."""
        maps = self.network.forward_features((pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std)
        features: dict[Stream, Tensor] = {}
        for stream in self.streams:
            features[stream] = self._as_tokens(maps) if stream == "grid" else self.network.forward_head(maps)
        return features

    def _as_tokens(self, maps: Tensor) -> Tensor:
        if maps.ndim == 3:  # A ViT's tokens, the class token among them.
            return maps
        if getattr(self.network, "output_fmt", "NCHW") == "NHWC":
            return maps.flatten(1, 2)
        return maps.flatten(2).transpose(1, 2)

    def blank_pixels(self, images: int) -> Tensor:
        shape = (images, self.preprocessing.height, self.preprocessing.width, 3)
        return torch.zeros(shape, dtype=torch.uint8, device=self.mean.device)

    @torch.no_grad()
    def feature_widths(self) -> dict[Stream, int]:
        return {stream: features.shape[-1] for stream, features in self(self.blank_pixels(1)).items()}
