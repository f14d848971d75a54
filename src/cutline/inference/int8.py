"""Rewrites a graph's products with weight matrices as 8-bit integer products.

Each row of activations (one token of one image) gets its own scale as it passes, so an image's result never depends on
the images batched with it. ONNX Runtime's own dynamic quantisation has one scale for the whole batch.
"""

from collections import Counter
from typing import Any

import numpy as np
from onnx import NodeProto
from onnx.helper import make_node

# An activation function's output is hardly ever far below zero, so nearly all 256 levels go to its positive side.
_ACTIVATIONS = {"Gelu", "Relu", "Mul"}
_ZERO_AFTER_ACTIVATION, _ZERO = 24, 128


def quantise(
    nodes: list[NodeProto], weights: dict[str, np.ndarray], norm_peaks: dict[str, list[float]], limit: int
) -> list[NodeProto]:
    """The new nodes. `weights` gets their integers. Before rounding, two neighbours sum to at most `limit`."""
    makers = {output: node for node in nodes for output in node.output}
    uses = Counter(name for node in nodes for name in node.input)
    rewritten = []
    for node in nodes:
        if node.op_type != "MatMul" or node.input[1] not in weights or weights[node.input[1]].ndim != 2:
            rewritten.append(node)
            continue
        (rows, matrix_name), maker = node.input, makers.get(node.input[0], NodeProto())
        matrix = weights[matrix_name]
        if maker.op_type == "LayerNormalization" and uses[rows] == 1 and maker.input[1] in norm_peaks:
            # A few channels of a norm's output dwarf the rest. Shrink them there and grow their weights to match.
            peaks = np.array(norm_peaks[maker.input[1]], np.float32)
            shrink = np.sqrt(peaks.clip(1e-3) / np.abs(matrix).max(axis=1).clip(1e-5))
            matrix = matrix * shrink[:, None]
            for name in maker.input[1:]:
                weights[name] = weights[name] / shrink
        zero = _ZERO_AFTER_ACTIVATION if maker.op_type in _ACTIVATIONS else _ZERO
        rewritten += _integer_product(rows, matrix, node.output[0], weights, zero, limit)
    return rewritten


def _integer_product(
    rows: str, matrix: np.ndarray, result: str, weights: dict[str, np.ndarray], zero: int, limit: int
) -> list[NodeProto]:
    nodes: list[NodeProto] = []

    def constant(name: str, value: np.ndarray | np.generic) -> str:
        weights[f"{result}.{name}"] = np.asarray(value)
        return f"{result}.{name}"

    def apply(operator: str, *inputs: str, **settings: Any) -> str:
        nodes.append(make_node(operator, inputs, [f"{result}.{len(nodes)}"], **settings))
        return str(nodes[-1].output[0])

    pairs = np.add.reduceat(matrix, np.arange(0, len(matrix), 2))  # Rows 0 and 1, 2 and 3, and so on.
    column_step = np.maximum(np.abs(matrix).max(axis=0) / 127, np.abs(pairs).max(axis=0) / limit).clip(1e-14)
    integers = constant("integers", np.rint(matrix / column_step).astype(np.int8))
    last_axis, one = constant("axis", np.array([-1], np.int64)), constant("one", np.float32(1))
    zero_level = constant("zero", np.uint8(zero))

    step_up = apply("Mul", apply("ReduceMax", rows, last_axis), constant("up", np.float32(1 / (255 - zero))))
    step_down = apply("Mul", apply("ReduceMin", rows, last_axis), constant("down", np.float32(-1 / zero)))
    row_step = apply("Max", step_up, step_down, constant("least", np.float32(1e-12)))
    # As a matrix with a step for each row, dividing and rounding are one pass.
    flat_rows = apply("Reshape", rows, constant("flat", np.array([-1, len(matrix)], np.int64)))
    flat_steps = apply("Reshape", row_step, last_axis)
    zeros = apply("Expand", zero_level, apply("Shape", flat_steps))
    levels = apply("Reshape", apply("QuantizeLinear", flat_rows, flat_steps, zeros, axis=0), apply("Shape", rows))
    steps = constant("steps", column_step)
    product = apply("MatMulIntegerToFloat", levels, integers, one, steps, zero_level, domain="com.microsoft")
    return [*nodes, make_node("Mul", [product, row_step], [result])]
