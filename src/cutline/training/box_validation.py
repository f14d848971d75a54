"""Scoring a detector on the validation images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from faster_coco_eval import COCO, COCOeval_faster

from cutline.data.boxes import BoxRecord
from cutline.folder.preprocessing import to_pixels
from cutline.inference.detecting import best_objects
from cutline.inference.halving import must_fit
from cutline.model.devices import autocast
from cutline.model.whole import DetectorModel
from cutline.training.detection import match, targets_of
from cutline.training.scores import Scores
from cutline.training.team import Team


@torch.no_grad()
@must_fit("a single image")
def validate_boxes(model: DetectorModel, records: Sequence[BoxRecord], team: Team, dtype: torch.dtype) -> Scores:
    """COCO's mean average precision, and how often a matched object's first attribute is one that it has."""
    backbone, labels = model.backbone, model.config.backbone
    detector, found, hits = backbone.detector, [], []
    for image in range(len(records))[team.rank :: team.size]:
        record = records[image]
        with autocast(team.device, dtype):
            _, regions = backbone.see(backbone.stacked([to_pixels(record.image, backbone.preprocessing)]))
        assert regions
        features = regions.features[-1] = regions.features[-1].float()
        scores, _, classes, corners = (values[0].cpu().numpy() for values in best_objects(detector, regions))
        if not np.isfinite(scores).all():
            raise FloatingPointError
        found += _annotations(image, corners, classes, "score", scores)
        target = targets_of(record, record.boxes, len(labels.attributes), team.device)
        if target.attributes is not None:
            queries, objects = match(detector.class_heads[-1](features), regions.boxes[-1], target)
            marks, first = target.attributes[objects[0]], detector.attribute_logits(features[0, queries[0]]).argmax(1)
            hits += marks.take_along_dim(first[:, None], dim=1)[marks.any(dim=1), 0].tolist()

    shares = team.gather((found, hits))
    found, hits = ([item for share in shares for item in share[part]] for part in (0, 1))
    box_map, box_ap50 = average_precisions(records, found, len(labels.classes))
    accuracy = 100 * sum(hits) / len(hits) if hits else None
    return Scores(len(records), box_map=box_map, box_ap50=box_ap50, attribute_accuracy=accuracy)


def average_precisions(records: Sequence[BoxRecord], found: list[dict[str, Any]], classes: int) -> tuple[float, float]:
    true = [
        annotation
        for image, record in enumerate(records)
        for annotation in _annotations(image, record.boxes, record.classes, "iscrowd", record.crowd.astype(int))
    ]
    truth = COCO(
        {
            "images": [{"id": image} for image in range(len(records))],
            "categories": [{"id": label} for label in range(classes)],
            "annotations": [{"id": number, **annotation} for number, annotation in enumerate(true, 1)],
        }
    )
    evaluation = COCOeval_faster(truth, truth.loadRes(found), "bbox", print_function=lambda *_: None)
    evaluation.run()
    return 100 * max(0.0, float(evaluation.stats[0])), 100 * max(0.0, float(evaluation.stats[1]))


def _annotations(image: int, corners: np.ndarray, classes: np.ndarray, key: str, values: np.ndarray) -> list[Any]:
    """Stretching an image changes no overlap, so each is taken to be 1,000 pixels square."""
    boxes = (1000 * np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])).tolist()
    return [
        {"image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], key: value}
        for box, label, value in zip(boxes, classes.tolist(), values.tolist(), strict=True)
    ]
