"""Tiny models with random weights, whose captions end at different lengths."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from safetensors.torch import save_file

from cutline.folder.bpe import BytePairs
from cutline.folder.config import Architecture, Detector, ModelConfig
from cutline.model.catalog import describe_backbone
from cutline.model.pyramid import build_backbone
from cutline.model.whole import Model

SMALL = {"width": 32, "heads": 2, "hidden_width": 32, "encoder_layers": 1, "decoder_layers": 2, "max_tokens": 9}
SHAPES = [(200, 200), (40, 200), (200, 70), (200, 200), (130, 200), (40, 200), (9, 200)]


def tiny_model(backbone=None, seed=0, **shape):
    torch.manual_seed(seed)
    vocabulary = BytePairs.learn(["a dog"], 258, lowercase=True)
    architecture = Architecture(**{"streams": ("grid", "region"), **SMALL, **shape})
    widths = dict.fromkeys(architecture.streams, 10)
    if backbone:
        widths = build_backbone(backbone, architecture.streams, download=False).feature_widths()
    config = ModelConfig(
        backbone=backbone, architecture=architecture, feature_widths=widths, vocabulary_size=len(vocabulary), beam=3
    )
    model = Model.build(config, vocabulary, owns_backbone=True)
    with torch.no_grad():
        for name, weight in model.network.named_parameters():
            weight *= 3 if "attention" in name else 1  # So that the image and the earlier tokens count.
        model.network.decoder.output *= 3
        model.network.decoder.output[vocabulary.end] *= 3
    return model


def tiny_grit():
    """Images keep their proportions, so their grids have 4 to 16 cells."""
    backbone = describe_backbone("test_resnet", pretrained=False, fit="within", size=(200, 200))
    detector = Detector(queries=5, layers=1, width=32, heads=2, hidden_width=32)
    backbone = replace(backbone, multi_scale=True, detector=detector, classes=("thing", "stuff"))
    return tiny_model(backbone, fusion="parallel", variant="released", memory_slots=1)


def tiny_vit():
    return tiny_model(describe_backbone("test_vit", pretrained=False, fit="stretch"), seed=1, streams=("grid",))


def saved(model, folder):
    (folder / "config.json").write_bytes(model.config.to_json())
    (folder / "tokenizer.json").write_text(model.vocabulary.to_json(), encoding="utf-8")
    save_file({name: weight.contiguous() for name, weight in model.weights().items()}, folder / "model.safetensors")
    return folder


def pictures():
    random = np.random.default_rng(0)
    return [(random.integers(0, 200, 3) + random.integers(0, 50, (*shape, 3))).astype(np.uint8) for shape in SHAPES]


def assert_same_captions(found, expected, tolerance=1e-3):
    for ours, theirs in zip(found, expected, strict=True):
        assert [each.text for each in ours.top] == [each.text for each in theirs.top]
        scores = pytest.approx([each.log_prob for each in theirs.top], abs=tolerance)
        assert [each.log_prob for each in ours.top] == scores
