"""The machine's rate of matrix products, on all its cores: what no network can beat."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from measuring import heading, machine, row, seconds
from onnx import TensorProto, helper, numpy_helper
from torch.utils.flop_counter import FlopCounterMode

from cutline.inference.sessions import onnxruntime

ROWS, INNER, COLUMNS = 784, 768, 3072  # A ViT-B's widest layer, on four images.


def _onnx_product(operator, rows_type, matrix_type):
    graph = helper.make_graph(
        [helper.make_node(operator, ["rows", "matrix"], ["result"])],
        "product",
        [helper.make_tensor_value_info("rows", helper.np_dtype_to_tensor_dtype(np.dtype(rows_type)), None)],
        [
            helper.make_tensor_value_info(
                "result", TensorProto.INT32 if rows_type == "uint8" else TensorProto.FLOAT, None
            )
        ],
        [numpy_helper.from_array(np.ones((INNER, COLUMNS), matrix_type), "matrix")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return partial(session.run, None, {"rows": np.ones((ROWS, INNER), rows_type)})


def _rate(product, threads):
    """Operations a second, two for each multiply-add; the best of five tries."""
    with ThreadPoolExecutor(threads) as pool:
        best = min(seconds(lambda: list(pool.map(lambda _: product(), range(8 * threads)))) for _ in range(5))
    return 8 * threads * 2 * ROWS * INNER * COLUMNS / best


def product_rates():
    return {
        "int8": _rate(_onnx_product("MatMulInteger", "uint8", "int8"), os.cpu_count()),
        "float32": _rate(_onnx_product("MatMul", "float32", "float32"), os.cpu_count()),
        "torch": _rate(partial(torch.matmul, torch.ones(ROWS, INNER), torch.ones(INNER, COLUMNS)), 1),
    }


def operations(backbone):
    """In the products and convolutions of one image."""
    backbone.requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        backbone(backbone.blank_pixels(1))
    return counter.get_total_flops()


if __name__ == "__main__":
    print(machine())
    heading("Matrix products", "ONNX Runtime, int8", "ONNX Runtime, float32", "torch, float32")
    row("Billions of operations a second", *(f"{rate / 1e9:,.0f}" for rate in product_rates().values()))
