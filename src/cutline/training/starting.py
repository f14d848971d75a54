"""The model that a run begins with: a new one, or a saved one grown to fit the data."""

from pathlib import Path

import msgspec
import numpy as np
import torch

from cutline.data.boxes.labels import normalised
from cutline.data.features import load_features
from cutline.errors import CutlineError, UsageError
from cutline.folder.bpe import BytePairs
from cutline.folder.config import BackboneConfig, DetectorConfig, Embedder, Label, ModelConfig, Stream
from cutline.folder.vocabulary import Vocabulary
from cutline.folder.words import Words
from cutline.model.backbone import Backbone
from cutline.model.catalog import describe_backbone
from cutline.model.foreign import image_tower, load_strictly
from cutline.model.network import Network
from cutline.model.pyramid import build_backbone, takes_one_size
from cutline.model.whole import DetectorModel, Model
from cutline.training.dataset import Dataset
from cutline.training.recipe import BackboneChoice, Recipe

LONGEST_LIMIT = 256  # Tokens. A starting model's length limit is raised no further.


def new_model(recipe: Recipe, dataset: Dataset, detector: DetectorModel | None = None) -> Model:
    """New but for its backbone, which is the recipe's or that of `detector`."""
    architecture, choice, text = recipe.architecture, recipe.backbone, recipe.text
    streams, multi_scale = architecture.streams, choice.multi_scale or "region" in architecture.streams
    if detector and not multi_scale:
        raise UsageError("to build a captioner on a detector, use --recipe grit or grit-small")
    if multi_scale and "summary" in streams:
        raise UsageError("a multi-scale backbone, which a region stream needs, gives no summary stream")
    vocabulary: Vocabulary
    if text.vocabulary == "words":
        vocabulary = Words.learn(dataset.captions(), text.vocabulary_size, text.min_count)
        if len(vocabulary) == len(Words.learn([], 0, 0)):
            raise CutlineError(f"no word occurs {text.min_count} times; lower text.min_count")
    else:
        vocabulary = BytePairs.learn(dataset.captions(), text.vocabulary_size, lowercase=text.lowercase)

    backbone_config = backbone = None
    if featured := next((record for record in dataset.train if record.features), None):
        if streams != ("grid",) or detector:
            raise CutlineError("precomputed features feed the grid stream alone; use --recipe clip-captioner")
        widths: dict[Stream, int] = {"grid": load_features(featured).shape[1]}
    else:
        if detector:
            backbone_config = _resized(detector.config.backbone, choice, trained=True)
            backbone = build_backbone(backbone_config, streams, download=False)
            backbone.network = detector.backbone.network
        else:
            backbone_config = _described(recipe, multi_scale=multi_scale, detects="region" in streams)
            backbone = _with_file(build_backbone(backbone_config, streams), choice)
        widths = backbone.feature_widths()
    config = ModelConfig(
        backbone=backbone_config,
        architecture=architecture,
        feature_widths=widths,
        vocabulary_size=len(vocabulary),
        beam=recipe.beam or 3,
        embedder=_embedder(text.embedder) if text.embedder else None,
        search_tokens=recipe.search_tokens,
    )
    from_hub = backbone_config and backbone_config.weights and not multi_scale
    return Model(config, vocabulary, backbone, Network(config), not from_hub or recipe.trains_backbone)


def new_detector(recipe: Recipe, classes: tuple[str, ...], attributes: tuple[str, ...]) -> DetectorModel:
    config = _described(recipe, multi_scale=True, detects=True)
    config = msgspec.structs.replace(config, classes=classes, attributes=attributes)
    model = DetectorModel(DetectorConfig(backbone=config), download=True)
    _with_file(model.backbone, recipe.backbone)
    return model


def relabelled_detector(
    start: DetectorModel, recipe: Recipe, classes: tuple[str, ...], attributes: tuple[str, ...]
) -> DetectorModel:
    """`start` with these labels. Those that it knows keep their weights. Without `attributes` it keeps its own."""
    old = start.config.backbone
    config = _resized(old, recipe.backbone, trained=True)
    config = msgspec.structs.replace(config, classes=classes, attributes=attributes or old.attributes)
    model = DetectorModel(DetectorConfig(backbone=config))
    weights, known = model.weights(), start.weights()
    for name in weights.keys() & known.keys():
        if ".class_heads." in name or name.endswith(".attribute_head.classes"):
            rows, old_rows = _known_rows(old.classes, config.classes, listed=bool(recipe.labels.classes))
        elif ".attribute_head.output." in name:
            rows, old_rows = _known_rows(old.attributes, config.attributes, listed=bool(recipe.labels.attributes))
        else:
            weights[name].copy_(known[name])
            continue
        weights[name][rows] = known[name][old_rows]
    return model


def _known_rows(old: tuple[Label, ...], new: tuple[Label, ...], *, listed: bool) -> tuple[list[int], list[int]]:
    """The places of the labels that both have. A user's list as long as an imported model's numbers names them."""
    if listed and len(old) == len(new) and all(isinstance(label, int) for label in old):
        old = new
    places = {normalised(str(label)): place for place, label in enumerate(old)}
    rows = [row for row, label in enumerate(new) if normalised(str(label)) in places]
    return rows, [places[normalised(str(new[row]))] for row in rows]


def _embedder(name: str) -> Embedder:
    from cutline.model.text_tower import embedder_of

    weights = describe_backbone(name, pretrained=True, fit="crop").weights
    assert weights
    return embedder_of(weights)


def _described(recipe: Recipe, *, multi_scale: bool, detects: bool) -> BackboneConfig:
    choice = recipe.backbone
    config = describe_backbone(choice.name, pretrained=choice.pretrained and not choice.file, fit=choice.fit)
    detector = recipe.detector if detects else None
    config = msgspec.structs.replace(config, multi_scale=multi_scale, detector=detector, tokens_kept=choice.tokens_kept)
    return _resized(config, choice)


def _resized(config: BackboneConfig, choice: BackboneChoice, *, trained: bool = False) -> BackboneConfig:
    width, height = choice.size or (config.preprocessing.width, config.preprocessing.height)
    preprocessing = msgspec.structs.replace(config.preprocessing, width=width, height=height, fit=choice.fit)
    if config.multi_scale and choice.fit == "crop":
        raise UsageError('a multi-scale backbone sees the whole frame; set backbone.fit to "stretch" or "sides"')
    if not config.multi_scale and (preprocessing.sizes_vary or (choice.size and width != height)):
        raise UsageError("only a backbone with multi_scale = true takes images that are not square")
    old = config.preprocessing
    if trained and takes_one_size(config) and (preprocessing.sizes_vary or (width, height) != (old.width, old.height)):
        raise UsageError(f'{config.name} needs backbone.fit = "stretch" and size = [{old.width}, {old.height}]')
    return msgspec.structs.replace(config, preprocessing=preprocessing)


def _with_file(backbone: Backbone, choice: BackboneChoice) -> Backbone:
    if choice.file:
        if backbone.trunk is not backbone.network:
            raise UsageError("backbone.file is not for a multi-scale backbone; start --from an imported detector")
        load_strictly(backbone.network, image_tower(Path(choice.file)), f"{choice.file} does not fit {choice.name}")
    return backbone


def grown_model(start: Model, recipe: Recipe, dataset: Dataset) -> Model:
    """`start` with tokens for the data's new words, and room for its captions. Known tokens keep their weights."""
    captions, architecture = dataset.captions(), start.config.architecture
    vocabulary, parts = start.vocabulary.extended(captions, recipe.text.new_tokens)
    # Most captions set the limit, so that one stray paragraph is reported and not trained on.
    usual = np.quantile(vocabulary.count(captions[:: len(captions) // 10_000 + 1]), 0.9, method="lower")
    if architecture.positions == "sinusoid":
        limit = max(architecture.max_tokens, min(int(1.5 * usual), LONGEST_LIMIT))
        architecture = msgspec.structs.replace(architecture, max_tokens=limit)
    config = msgspec.structs.replace(
        start.config,
        architecture=architecture,
        vocabulary_size=len(vocabulary),
        beam=recipe.beam or start.config.beam,
        search_tokens=start.config.search_tokens and max(start.config.search_tokens, int(1.5 * usual)),
        unrestricted_search=False,
    )

    network, weights = Network(config), start.network.state_dict()
    for name in {"decoder.words", "decoder.output"} & weights.keys():
        weights[name] = torch.cat([weights[name], *(weights[name][old].mean(dim=0, keepdim=True) for old in parts)])
    if architecture.positions == "sinusoid":
        weights["decoder.positions"] = network.decoder.positions
    network.load_state_dict(weights)
    return Model(config, vocabulary, start.backbone, network, start.owns_backbone or recipe.trains_backbone, len(parts))


def require_readable(model: Model, dataset: Dataset) -> None:
    """Refuse data of a kind that the model has no way to look at."""
    for record in (*dataset.part("images")[:1], *dataset.val[:1]):
        if record.features and (
            model.backbone or load_features(record).shape[1] != model.config.feature_widths["grid"]
        ):
            raise CutlineError("the starting model was not trained on features like these; use --recipe clip-captioner")
        if record.image and not record.features and not model.backbone:
            raise CutlineError("the starting model reads precomputed features, not images; give them with --images")
