"""Feeds give the network its features for some records. Their randomness comes from torch's global generator."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cutline.data.features import load_features
from cutline.data.records import Record
from cutline.errors import CutlineError
from cutline.folder.model_folder import ModelFolder
from cutline.folder.preprocessing import to_pixels
from cutline.model.backbone import padded
from cutline.model.network import Features
from cutline.model.whole import Model
from cutline.training.features import FeatureSource, as_features
from cutline.training.learning_parts import backbone_parts
from cutline.training.recipe import Stage

Feed = Callable[[np.ndarray], Features]  # From indexes into the feed's records.

_MOST_PAIRS_FITTED = 20_000


class Feeds:
    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype) -> None:
        self.model, self.device, self.dtype = model, device, dtype

    @cached_property
    def source(self) -> FeatureSource:
        return FeatureSource(self.model, self.device, self.dtype)

    def of(self, records: Sequence[Record], stage: Stage, *, training: bool = True) -> Feed:
        """Outside `training` nothing is varied, and each image is seen as on its own."""
        if not training:
            stage = msgspec.structs.replace(stage, mirror=False, rand_augment=False, noise=1)
        if records[0].features:
            return partial(self._precomputed, records)
        if not records[0].file:
            return self._stand_ins(records, stage.noise)
        if stage.rand_augment or backbone_parts(self.model, stage):
            return partial(self._from_pixels, records, stage, training)
        return self._cached(records, stage.mirror)

    def fit_summary(self, pairs: Sequence[Record], *, bridge: bool) -> None:
        """Fit what is not yet fitted of the summary stream's centre and, if asked, of the bridge."""
        network = self.model.network
        if network.bridge is None:
            if bridge:
                raise CutlineError("training on captions without images needs a model with a summary stream")
            return
        centre = network.get_buffer("streams.summary.centre")
        bridge = bridge and not network.bridge.fitted
        if len(pairs) < 2 and bridge:
            self._borrow_summary()
        elif pairs and (bridge or not centre.any()):
            rows = np.arange(0, len(pairs), len(pairs) // _MOST_PAIRS_FITTED + 1)
            feed = self._cached(pairs, mirror=False)
            images = torch.cat([feed(part)["summary"] for part in np.array_split(rows, len(rows) // 256 + 1)])  # type: ignore[misc]
            images = functional.normalize(images, dim=1).cpu()
            if not centre.any():
                centre.copy_(images.mean(dim=0))
            if bridge:
                network.bridge.fit(
                    self._mean_embeddings([pairs[row] for row in rows.tolist()])(np.arange(len(rows))), images
                )

    def _borrow_summary(self) -> None:
        """With no image to fit on, the built-in model's fit serves any model over the same backbone."""
        builtin, config = ModelFolder(None), self.model.config
        lender = builtin.require_backbone()
        # Merging tokens moves single embeddings, but hardly their distribution.
        ours = config.backbone and msgspec.structs.replace(config.backbone, tokens_kept=lender.tokens_kept)
        if ours != lender or config.embedder != builtin.config.embedder or self.model.owns_backbone:
            raise CutlineError("captions can stand in for images only after some captioned images were seen; add some")
        weights = builtin.read_weights()
        for name, buffer in self.model.network.named_buffers():
            if name.startswith(("bridge.", "streams.summary.")):
                buffer.copy_(torch.from_numpy(weights[name]))

    def _cached(self, records: Sequence[Record], mirror: bool) -> Feed:
        paths = [record.image for record in records if record.image]
        plain = self.source.of_images(paths)
        mirrored = self.source.of_images(paths, mirrored=True) if mirror else None

        def feed(indexes: np.ndarray) -> Features:
            rows = plain[indexes]
            if mirrored and (flip := (torch.rand(len(indexes)) < 0.5).numpy()).any():
                rows[flip] = mirrored[indexes[flip]]
            return as_features(rows, self.model.config.architecture.streams, self.device)

        return feed

    def _from_pixels(self, records: Sequence[Record], stage: Stage, training: bool, indexes: np.ndarray) -> Features:
        backbone = self.model.backbone
        assert backbone
        with ThreadPoolExecutor() as pool:
            read = partial(to_pixels, preprocessing=backbone.preprocessing)
            images = list(pool.map(read, [records[index].image for index in indexes]))
        if stage.mirror:
            flips = (torch.rand(len(images)) < 0.5).tolist()
            images = [image[:, ::-1] if flip else image for image, flip in zip(images, flips, strict=True)]
        if stage.rand_augment:
            from torchvision.transforms.v2 import RandAugment

            augment = RandAugment(magnitude=5)
            images = [augment(torch.tensor(image.copy()).permute(2, 0, 1)).permute(1, 2, 0).numpy() for image in images]
        return backbone.together(images) if training else backbone.each_alone(images)

    def _precomputed(self, records: Sequence[Record], indexes: np.ndarray) -> Features:
        return {"grid": padded([torch.from_numpy(load_features(records[index])).to(self.device) for index in indexes])}

    def _stand_ins(self, records: Sequence[Record], noise: float) -> Feed:
        bridge, means = self.model.network.bridge, self._mean_embeddings(records)
        assert bridge

        def feed(indexes: np.ndarray) -> Features:
            with torch.autocast(self.device.type, enabled=False):
                return {"summary": bridge(means(indexes).to(self.device), noise)}

        return feed

    def _mean_embeddings(self, records: Sequence[Record]) -> Callable[[np.ndarray], Tensor]:
        """The mean over a record's captions is closer to its image than any one of them."""
        embeddings = self.source.of_captions([caption for record in records for caption in record.captions])
        starts = np.cumsum([0, *(len(record.captions) for record in records)])

        def means(indexes: np.ndarray) -> Tensor:
            rows = [np.arange(starts[index], starts[index + 1]) for index in indexes]
            unit = functional.normalize(torch.from_numpy(embeddings[np.concatenate(rows)]).float(), dim=1)
            return torch.stack([part.mean(dim=0) for part in unit.split([len(part) for part in rows])])

        return means
