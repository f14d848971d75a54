"""ONNX graphs made from the torch modules, with the weights left out.

    backbone.onnx  pixels -> a feature for each stream, and the boxes of a region stream
    encoder.onnx   those features -> memory
    decoder.onnx   tokens, positions, visible, memory, past -> log_probs, past

Each weight is a graph input under its name in model.safetensors, so the graphs outlive any retraining, and a larger
vocabulary too. The backbone graph's metadata says where the hub's file keeps each weight.
"""

import base64
import json
import logging
import shutil
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
import timm
import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from cutline.checksums import cached
from cutline.console import say
from cutline.errors import CutlineError
from cutline.files import key_of, sha256_of, written_aside
from cutline.folder.config import HubFile
from cutline.folder.download import fetch_checked
from cutline.folder.model_folder import BACKBONE_PREFIX
from cutline.inference.binding import HUB_PLACES, NORM_PEAKS, WEIGHT_NAMES
from cutline.inference.torch_engine import decode_flat, flatten
from cutline.model.backbone import Backbone
from cutline.model.pyramid import Pyramid
from cutline.model.whole import Model

_OPSET = 20
_PACKAGE = Path(__file__).parents[1]


class NoGraph(CutlineError):
    pass


def provide_graphs(model: Model, folder: Path) -> None:
    """Graphs hold no weights, so those of one shape of model are made once and then copied."""
    config = model.config
    assert config.backbone
    shape = msgspec.structs.replace(config.backbone, classes=(), attributes=())
    sources = sorted(path for package in ("model", "inference") for path in (_PACKAGE / package).glob("*.py"))
    versions = torch.__version__, timm.__version__, *map(sha256_of, sources)

    def make(made: Path) -> None:
        say("Writing the graphs that let the model caption quickly, without torch.")
        try:
            export_graphs(model, made)
        except torch.onnx.OnnxExporterError as error:
            raise NoGraph(f"{shape.name} cannot be written as a graph") from error

    made = cached("graphs", key_of(shape, config.architecture, model.owns_backbone, versions), make)
    with written_aside(folder) as aside:
        aside.mkdir()
        for file in made.iterdir():
            shutil.copyfile(file, aside / file.name)


def export_graphs(model: Model, folder: Path) -> None:
    """`model` is on the CPU, in evaluation mode."""
    assert model.backbone and model.config.backbone
    backbone, network, streams = model.backbone, model.network, model.config.architecture.streams
    images, beams, cached, seen = (torch.export.Dim.DYNAMIC,) * 4
    pixels, cells = backbone.blank_pixels(2), {}
    pixel_axes = {0: images}
    if backbone.preprocessing.sizes_vary:
        # Sides that divide nothing evenly, so that no special case is taken for the rule.
        pixels = pixels.new_zeros(2, 203, 269, 3)
        pixel_axes |= {1: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO}
        cells = {1: torch.export.Dim.AUTO}
    with torch.no_grad():
        features = backbone(pixels)
        layout = network.remember(features)
    memory = flatten(layout)
    past = [torch.zeros(2, memory[0].shape[1], 5, memory[0].shape[3]) for _ in range(2 * len(layout))]
    memory_names = [f"memory.{index}" for index in range(len(memory))]
    memory_axes = {0: images} | ({2: cells[1]} if cells else {})

    graphs = {
        "backbone": _export(
            backbone,
            partial(_backbone_outputs, backbone),
            {"pixels": (pixels, pixel_axes)},
            [*streams, *["boxes"] * ("region" in streams)],
            weights={f"network.{name}": BACKBONE_PREFIX + name for name in backbone.network.state_dict()},
        ),
        "encoder": _export(
            network,
            lambda *values: flatten(network.remember(dict(zip(streams, values, strict=True)))),
            {stream: (features[stream], {0: images} | (cells if stream == "grid" else {})) for stream in streams},
            memory_names,
            weights={name: name for name in network.state_dict()},
        ),
        "decoder": _export(
            network,
            lambda tokens, positions, visible, *rest: decode_flat(
                network, layout, tokens, positions, visible, list(rest[: len(memory)]), list(rest[len(memory) :])
            ),
            {
                "tokens": (torch.zeros(2, 3, dtype=torch.int64), {0: images, 1: beams}),
                "positions": (torch.zeros(2, 3, dtype=torch.int64), {0: images, 1: beams}),
                "visible": (torch.ones(2, 3, 8, dtype=torch.bool), {0: images, 1: beams, 2: seen}),
                **{name: (array.contiguous(), memory_axes) for name, array in zip(memory_names, memory, strict=True)},
                **{f"past.{index}": (array, {0: images, 2: cached}) for index, array in enumerate(past)},
            },
            ["log_probs", *(f"present.{index}" for index in range(len(past)))],
            weights={name: name for name in network.state_dict()},
        ),
    }
    if model.config.backbone.weights and not model.owns_backbone:
        places = _find_in_hub_file(backbone, model.config.backbone.weights)
        graphs["backbone"].metadata_props.add(key=HUB_PLACES, value=json.dumps(places))
        graphs["backbone"].metadata_props.add(key=NORM_PEAKS, value=json.dumps(_norm_peaks(backbone)))
    with written_aside(folder) as aside:
        aside.mkdir()
        for name, graph in graphs.items():
            onnx.save(graph, aside / f"{name}.onnx")


def _backbone_outputs(backbone: Backbone, pixels: Tensor) -> list[Tensor]:
    features, regions = backbone.see(pixels) if isinstance(backbone, Pyramid) else (backbone(pixels), None)
    return [*features.values(), *(regions.boxes[-1:] if regions else ())]


class _Call(nn.Module):
    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, inputs: list[Tensor]) -> Any:
        return self.function(*inputs)


def _export(
    owner: nn.Module,
    function: Callable[..., Any],
    inputs: dict[str, tuple[Tensor, dict[int, Any]]],
    outputs: Sequence[str],
    weights: dict[str, str],
) -> onnx.ModelProto:
    """`inputs` gives an example and the free axes of each; `weights` maps names in `owner` to names in the file."""
    examples, free_axes = map(list, zip(*inputs.values(), strict=True))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Call(owner, function).eval(),
            (examples,),
            dynamic_shapes=(free_axes,),
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=_OPSET,
            dynamo=True,
            optimize=False,  # It would fold weights into constants that have no name.
            verbose=False,
        )
    assert program is not None
    graph, left_out = program.model.graph, []
    for name, value in list(graph.initializers.items()):
        if stored_name := weights.get(name.removeprefix("owner.")):
            del graph.initializers[name]
            if value.uses():
                value.name, value.const_value = stored_name, None
                graph.inputs.append(value)
                left_out.append(stored_name)

    proto = program.model_proto
    # Recorded shapes would pin the vocabulary's size, and node metadata holds source paths.
    del proto.graph.value_info[:], proto.graph.metadata_props[:]
    for value in (*proto.graph.input[len(inputs) :], *proto.graph.output):
        value.type.tensor_type.ClearField("shape")
    for part in (*proto.graph.node, *proto.graph.input, *proto.graph.output, *proto.graph.initializer):
        del part.metadata_props[:]
    proto.metadata_props.add(key=WEIGHT_NAMES, value=json.dumps(left_out))
    return proto


def _find_in_hub_file(backbone: Backbone, file: HubFile) -> dict[str, dict[str, Any]]:
    """timm renames, reshapes and transposes as it loads. Matching by content undoes that for any backbone."""
    places: dict[str, dict[str, Any]] = {}
    with safe_open(fetch_checked(file), "pt") as stored:
        for key in stored.keys():  # noqa: SIM118
            array = stored.get_tensor(key).float().numpy()
            if array.ndim == 2:
                places[sha256_of(array.T.tobytes())] = {"key": key, "transposed": True}
            places[sha256_of(array.tobytes())] = {"key": key}
            if "in_proj" in key and len(array) % 3 == 0:  # Queries, keys and values that timm may keep apart.
                for rows in ((0, len(array) // 3), (len(array) // 3, len(array))):
                    places[sha256_of(array[slice(*rows)].tobytes())] = {"key": key, "rows": rows}
    found = {}
    for name, tensor in backbone.network.state_dict(prefix=BACKBONE_PREFIX).items():
        if tensor.is_floating_point():
            found[name] = {"shape": tensor.shape, **_place_of(tensor.numpy(), places)}
    return found


def _place_of(array: np.ndarray, places: dict[str, dict[str, Any]]) -> dict[str, Any]:
    if not array.any():  # timm adds zeros where the file has no bias.
        return {}
    if place := places.get(sha256_of(array.tobytes())):
        return place
    thirds = [places.get(sha256_of(third.tobytes())) for third in np.array_split(array.ravel(), 3)]
    if all(thirds):  # Queries, keys and values that the file keeps apart.
        return {"parts": thirds}
    return {"values": base64.b64encode(array.tobytes()).decode()}  # As when positions were resized on loading.


@torch.no_grad()
def _norm_peaks(backbone: Backbone) -> dict[str, list[float]]:
    """What int8 needs to even out channels. Which ones run large is the network's trait, so made-up pictures do."""
    blank, generator = backbone.blank_pixels(8), torch.Generator().manual_seed(0)
    blotches = sum(
        functional.interpolate(torch.randn(8, 3, side, side, generator=generator), blank.shape[1:3]) / side**0.25
        for side in (2, 5, 11, 23, 47, 95)
    )
    peaks = {}

    def record(name: str, _module: nn.Module, _inputs: object, output: Tensor) -> None:
        if output.ndim == 3:
            peaks[f"{BACKBONE_PREFIX}{name}.weight"] = [round(peak, 2) for peak in output.abs().amax((0, 1)).tolist()]

    with ExitStack() as hooks:
        for name, module in backbone.network.named_modules():
            if isinstance(module, nn.LayerNorm):
                hooks.enter_context(module.register_forward_hook(partial(record, name)))
        backbone((128 + 48 * torch.as_tensor(blotches)).clamp(0, 255).byte().permute(0, 2, 3, 1))
    return peaks
