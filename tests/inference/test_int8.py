import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from onnx.helper import make_node

from cutline.inference.int8 import quantise


@settings(max_examples=100, derandomize=True, deadline=None)
@given(arrays(np.float32, st.tuples(st.integers(1, 9), st.just(3)), elements=st.floats(-8, 8, width=32)))
def test_without_vnni_no_pair_of_products_overflows_16_bits(matrix):
    weights = {"matrix": matrix}
    quantise([make_node("MatMul", ["rows", "matrix"], ["result"])], weights, {}, 127)
    integers, steps = weights["result.integers"].astype(int), weights["result.steps"]
    for one_sign in (integers.clip(min=0), -integers.clip(max=0)):
        assert 255 * np.add.reduceat(one_sign, np.arange(0, len(matrix), 2)).max() < 2**15
    assert (np.abs(integers * steps - matrix) <= 0.501 * steps).all()
