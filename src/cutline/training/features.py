"""A frozen backbone's features for images, and CLIP's embeddings for captions, through the cache."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from cutline.files import sha256_of
from cutline.folder.config import Stream
from cutline.folder.preprocessing import to_pixels
from cutline.model.devices import autocast
from cutline.model.whole import Model
from cutline.training.cache import CachedRows, cache_rows

if TYPE_CHECKING:
    from cutline.model.text_tower import TextTower

_IMAGES_PER_BATCH = 32


class FeatureSource:
    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype) -> None:
        assert model.config.backbone and model.backbone
        self.config, self.backbone, self.owned = model.config.backbone, model.backbone, model.owns_backbone
        self.device, self.dtype = device, dtype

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
            settings=(self.config.weights, self.dtype),
            shard_size=16_384,
        )

    def _own_weights(self) -> list[str]:
        """The config names a hub file by its checksum. Weights of the model's own are hashed as they are now."""
        weights = self.backbone.network.state_dict().values() if self.owned else ()
        return [sha256_of(weight.cpu().contiguous().numpy().tobytes()) for weight in weights]

    @cached_property
    def _text_tower(self) -> "TextTower":
        from cutline.model.text_tower import TextTower

        return TextTower(self.config, self.device, self.dtype)

    @torch.no_grad()
    def _encode_images(self, paths: Sequence[Path], mirrored: bool) -> np.ndarray:
        batches = []
        with ThreadPoolExecutor() as pool, autocast(self.device, self.dtype):
            decoded = pool.map(partial(to_pixels, preprocessing=self.config.preprocessing), paths)
            for start in range(0, len(paths), _IMAGES_PER_BATCH):
                pixels = torch.from_numpy(np.stack([next(decoded) for _ in paths[start : start + _IMAGES_PER_BATCH]]))
                batches.append(_as_rows(self.backbone((pixels.flip(2) if mirrored else pixels).to(self.device))))
        return np.concatenate(batches)


def _as_rows(features: dict[Stream, torch.Tensor]) -> np.ndarray:
    images = len(next(iter(features.values())))
    rows = np.empty(images, [(stream, np.float16, tuple(values.shape[1:])) for stream, values in features.items()])
    for stream, values in features.items():
        rows[stream] = values.half().cpu().numpy()
    return rows


def _file_identity(path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns
