"""From images to boxes, classes and attributes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert

from cutline.errors import CutlineError
from cutline.folder.config import Label
from cutline.folder.model_folder import Folder, ModelName
from cutline.folder.preprocessing import resized
from cutline.inference.halving import must_fit
from cutline.model.devices import choose_device
from cutline.model.regions import RegionDecoder, Regions
from cutline.model.whole import DetectorModel

MOST_OBJECTS = 100
_MOST_ATTRIBUTES, _ATTRIBUTE_THRESHOLD = 3, 0.5


@dataclass(frozen=True, slots=True)
class Found:
    label: Label
    score: float
    box: tuple[float, ...]  # Left, top, right and bottom, in pixels of the upright image.
    attributes: tuple[tuple[Label, float], ...]


def best_objects(detector: RegionDecoder, regions: Regions) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The best pairs of query and class, none suppressed: scores, queries, classes, and corners in fractions."""
    logits = detector.class_heads[-1](regions.features[-1]).float()  # (images, queries, classes)
    scores, pairs = logits.flatten(1).sigmoid().topk(min(MOST_OBJECTS, logits[0].numel()))
    queries = pairs // logits.shape[2]
    corners = box_convert(regions.boxes[-1], "cxcywh", "xyxy").clamp(0, 1)
    return scores, queries, pairs % logits.shape[2], corners.take_along_dim(queries[:, :, None], dim=1)


class ObjectFinder:
    def __init__(self, model: ModelName, device: str, classes: Sequence[str], attributes: Sequence[str]) -> None:
        """`classes` and `attributes` replace the model's own names, unless they are empty."""
        folder = Folder(model)
        backbone = folder.config.backbone
        if not (backbone and backbone.classes):
            raise CutlineError(f"{folder.path} cannot detect objects: give a detector, or a captioner built on one")
        for kind, names, own in (
            ("classes", classes, backbone.classes),
            ("attributes", attributes, backbone.attributes),
        ):
            if names and len(names) != len(own):
                raise CutlineError(f"{len(names):,} names were given for the model's {len(own):,} {kind}")
        self.classes: Sequence[Label] = classes or backbone.classes
        self.attributes: Sequence[Label] = attributes or backbone.attributes
        with must_fit("the model"):
            self.backbone = DetectorModel.read(folder).to(choose_device(device)).backbone

    @torch.no_grad()
    @must_fit("a single image")
    def __call__(self, image: Image.Image, threshold: float) -> list[Found]:
        detector = self.backbone.detector
        _, regions = self.backbone.see(self.backbone.stacked([resized(image, self.backbone.preprocessing)]))
        assert regions
        scores, queries, classes, corners = (values[0].tolist() for values in best_objects(detector, regions))
        described: list[tuple[tuple[Label, float], ...]] = [()] * regions.features[-1].shape[1]
        if self.attributes:
            chances = detector.attribute_logits(regions.features[-1][0]).sigmoid()
            best = (values.tolist() for values in chances.topk(min(_MOST_ATTRIBUTES, len(self.attributes))))
            described = [
                tuple((self.attributes[i], p) for p, i in zip(*row, strict=True) if p >= _ATTRIBUTE_THRESHOLD)
                for row in zip(*best, strict=True)
            ]
        sides = image.size * 2
        return [
            Found(self.classes[label], score, tuple(a * b for a, b in zip(box, sides, strict=True)), described[query])
            for score, query, label, box in zip(scores, queries, classes, corners, strict=True)
            if score >= threshold
        ]
