"""A frozen backbone's features for images, and CLIP's embeddings for captions, through the cache."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn import functional

from cutline.files import sha256_of
from cutline.folder.config import Stream
from cutline.folder.preprocessing import to_pixels
from cutline.inference.halving import Halving
from cutline.model.backbone import padded
from cutline.model.devices import autocast
from cutline.model.network import Features
from cutline.model.streams import Tokens
from cutline.model.whole import Model
from cutline.training.cache import CachedRows, cache_rows

if TYPE_CHECKING:
    from cutline.model.text_tower import TextTower

_IMAGES_PER_BATCH = 32
_CELLS = "cells"


class FeatureSource:
    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype) -> None:
        assert model.config.backbone and model.backbone
        self.config, self.backbone, self.owned = model.config.backbone, model.backbone, model.owns_backbone
        self.text_weights = (model.config.embedder or self.config).weights
        self.device, self.dtype, self.halving = device, dtype, Halving()

    def of_images(self, paths: Sequence[Path], *, mirrored: bool = False) -> CachedRows:
        """Rows with a field for each stream."""
        return cache_rows(
            "Mirrored image features" if mirrored else "Image features",
            paths,
            partial(self._encode_images, mirrored=mirrored),
            identify=_file_identity,
            settings=(self.config, sorted(self.backbone.streams), self.dtype, mirrored, *self._own_weights()),
            shard_size=512,
        )

    def of_captions(self, captions: Sequence[str]) -> CachedRows:
        return cache_rows(
            "Caption embeddings",
            captions,
            lambda chunk: self._text_tower(chunk).half().numpy(),
            identify=str,
            settings=(self.text_weights, self.dtype),
            shard_size=16_384,
        )

    def _own_weights(self) -> list[str]:
        """The config names a hub file by its checksum. Weights of the model's own are hashed as they are now."""
        weights = self.backbone.network.state_dict().values() if self.owned else ()
        return [sha256_of(weight.cpu().contiguous().numpy().tobytes()) for weight in weights]

    @cached_property
    def _text_tower(self) -> "TextTower":
        from cutline.model.text_tower import TextTower

        return TextTower(self.text_weights, self.device, self.dtype)

    @torch.no_grad()
    def _encode_images(self, paths: Sequence[Path], mirrored: bool) -> np.ndarray:
        batches = []
        with ThreadPoolExecutor() as pool, autocast(self.device, self.dtype):
            decoded = pool.map(partial(to_pixels, preprocessing=self.config.preprocessing), paths)
            for start in range(0, len(paths), _IMAGES_PER_BATCH):
                images = [next(decoded) for _ in paths[start : start + _IMAGES_PER_BATCH]]
                batches += self.halving.map(self._as_rows, [x[:, ::-1] if mirrored else x for x in images])
        return np.concatenate(batches)

    def _as_rows(self, images: Sequence[np.ndarray]) -> np.ndarray:
        features = self.backbone.each_alone(images)
        fields: dict[str, torch.Tensor] = {str(stream): values for stream, values in features.items()}
        if isinstance(grid := features.get("grid"), Tokens):  # Rows are all as long as the longest that can be.
            assert grid.visible is not None
            fields["grid"] = functional.pad(grid.vectors, (0, 0, 0, self._most_cells - grid.vectors.shape[1]))
            fields[_CELLS] = grid.visible.sum(dim=(1, 2))
        arrays = {name: (part if name == _CELLS else part.half()).cpu().numpy() for name, part in fields.items()}
        rows = np.empty(len(next(iter(arrays.values()))), [(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])
        for name, array in arrays.items():
            rows[name] = array
        return rows

    @cached_property
    def _most_cells(self) -> int:
        return int(self.backbone(self.backbone.blank_pixels(1))["grid"].shape[1])


def as_features(rows: np.ndarray, streams: Sequence[Stream], device: torch.device) -> Features:
    features: dict[Stream, Any] = {name: torch.from_numpy(rows[name].copy()).to(device).float() for name in streams}
    if _CELLS in (rows.dtype.names or ()):
        features["grid"] = padded([row[:cells] for row, cells in zip(features["grid"], rows[_CELLS], strict=True)])
    return features


def _file_identity(path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns
