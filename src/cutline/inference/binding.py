"""Joins a weightless graph and its weights into a model that ONNX Runtime can load."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from safetensors import safe_open

from cutline.errors import CutlineError
from cutline.folder.download import fetch_checked
from cutline.folder.model_folder import GRAPHS, WEIGHTS, ModelFolder
from cutline.inference.int8 import quantise

# Keys of a graph's metadata, whose values are JSON.
WEIGHT_NAMES = "weight_names"  # The inputs that are weights.
HUB_PLACES = "hub_places"  # For each weight, its shape and where the hub's file keeps it.
NORM_PEAKS = "norm_peaks"  # For each layer norm's weight, the largest output of each channel.


def bind(folder: ModelFolder, name: str, target: Path, int8_limit: int | None) -> None:
    """Write graph `name` to `target` with its weights beside it. With `int8_limit`, weight matrices are integers."""
    source = folder.path / GRAPHS / f"{name}.onnx"
    try:
        model = onnx.load(source)
        metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
        names = metadata[WEIGHT_NAMES]
    except (DecodeError, KeyError) as error:
        raise CutlineError(f"{source} is damaged; restore it, or delete {source.parent} to run on torch") from error

    from_hub = name == "backbone" and not folder.holds_backbone
    stored = _read_hub_file(folder, metadata[HUB_PLACES]) if from_hub else folder.read_weights()
    if missing := sorted(set(names) - stored.keys()):
        raise CutlineError(f"{folder.path / WEIGHTS} does not fit {source}: it has no {missing[0]}")
    weights = {key: stored.pop(key).astype(np.float32, copy=False) for key in names}

    graph = model.graph
    _assign(graph.input, [value for value in graph.input if value.name not in weights])
    nodes = _fold_transposes(list(graph.node), weights)
    if int8_limit:
        nodes = quantise(nodes, weights, metadata.get(NORM_PEAKS, {}), int8_limit)
        model.opset_import.add(domain="com.microsoft", version=1)
    _assign(graph.node, nodes)

    used = {key for node in nodes for key in node.input}
    graph.initializer.extend(
        onnx.numpy_helper.from_array(weights.pop(key), key) for key in sorted(used & weights.keys())
    )
    del model.metadata_props[:]
    onnx.save(model, target, save_as_external_data=True, location=f"{target.name}.data")


def _read_hub_file(folder: ModelFolder, places: dict[str, dict[str, Any]]) -> dict[str, np.ndarray]:
    assert folder.config.backbone and folder.config.backbone.weights
    weights = {}
    with safe_open(fetch_checked(folder.config.backbone.weights), "numpy") as file:
        for name, place in places.items():
            array = file.get_tensor(place["key"]) if "key" in place else np.zeros(place["shape"], np.float32)
            weights[name] = (array.T if place.get("transposed") else array).reshape(place["shape"])
    return weights


def _fold_transposes(nodes: list[onnx.NodeProto], weights: dict[str, np.ndarray]) -> list[onnx.NodeProto]:
    """A linear layer is exported as Transpose, MatMul. Folding the first shows which products have a fixed matrix."""
    kept = []
    for node in nodes:
        if node.op_type == "Transpose" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]].transpose(onnx.helper.get_node_attr_value(node, "perm"))
        else:
            kept.append(node)
    return kept


def _assign(field: Any, items: list[Any]) -> None:
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(copies)
