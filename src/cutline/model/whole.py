"""A whole model in memory: config, vocabulary, backbone and network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from cutline.errors import CutlineError
from cutline.folder.config import ModelConfig
from cutline.folder.model_folder import BACKBONE_PREFIX, CONFIG, WEIGHTS, ModelFolder
from cutline.folder.vocabulary import Vocabulary
from cutline.model.backbone import Backbone
from cutline.model.network import Network


@dataclass
class Model:
    config: ModelConfig
    vocabulary: Vocabulary
    backbone: Backbone | None
    network: Network
    owns_backbone: bool  # The backbone is not the hub's file, so its weights are saved with the model.
    new_tokens: int = 0  # How many tokens, the last of the vocabulary, this training run has added.

    @classmethod
    def build(cls, config: ModelConfig, vocabulary: Vocabulary, *, owns_backbone: bool) -> Self:
        """All that `weights` gives is random until `load_weights`."""
        streams = config.architecture.streams
        backbone = Backbone(config.backbone, streams, download=not owns_backbone) if config.backbone else None
        return cls(config, vocabulary, backbone, Network(config), owns_backbone)

    @classmethod
    def read(cls, folder: ModelFolder) -> Self:
        model = cls.build(folder.config, folder.vocabulary, owns_backbone=folder.holds_backbone)
        try:
            model.load_weights({name: torch.from_numpy(array) for name, array in folder.read_weights().items()})
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise CutlineError(f"{folder.path / WEIGHTS} does not fit {CONFIG}: {cause}") from error
        return model

    def weights(self) -> dict[str, Tensor]:
        weights = self.network.state_dict()
        if self.backbone and self.owns_backbone:
            weights |= self.backbone.network.state_dict(prefix=BACKBONE_PREFIX)
        return weights

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Strict: every weight is used and none is missing."""
        own = {name: tensor for name, tensor in weights.items() if not name.startswith(BACKBONE_PREFIX)}
        self.network.load_state_dict(own)
        if self.backbone and self.owns_backbone:
            rest = {name.removeprefix(BACKBONE_PREFIX): weights[name] for name in weights.keys() - own.keys()}
            self.backbone.network.load_state_dict(rest)

    def to(self, device: torch.device) -> Self:
        self.network.to(device)
        if self.backbone:
            self.backbone.to(device)
        return self
