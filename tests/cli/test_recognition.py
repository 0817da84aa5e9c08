"""Attention, norms and activations as exporters write them: each is found, and keeps its result."""

import numpy as np
import onnx
import onnxruntime
import pytest

from models import write_npy

SHAPE = (2, 6, 16)
CONSTANTS = """
    float half = {0.5}, float one = {1}, float root_half = {0.70710678}, float eps = {0.001},
    float zero = {0}, float three = {3}, float six = {6},
    int64[1] last = {-1}, int64[4] heads = {2, 6, 2, 8}, int64[3] merged = {4, 6, 8},
    int64[4] apart = {2, 2, 6, 8}, int64[3] tokens = {2, 6, 16}
"""
WEIGHTS = {"w": (16, 16), "gamma": (16,), "beta": (16,), "bias": (6, 6)}

MOMENTS = """
    mean = ReduceMean(h, last)
    d = Sub(h, mean)
    squares = Mul(d, d)
    variance = ReduceMean(squares, last)
    floored = Add(variance, eps)
    root = Sqrt(floored)
    r = Reciprocal(root)
"""
HEADS = """
    split = Reshape(h, heads)
    q = Transpose<perm = [0, 2, 1, 3]>(split)
    kt = Transpose<perm = [0, 2, 3, 1]>(split)
"""
SCORES = HEADS + "s = MatMul(q, kt)\n"
JOIN = """
    joined = Transpose<perm = [0, 2, 1, 3]>(o)
    z = Reshape(joined, tokens)
"""

# Each makes z of h, between two products, and gives the kernels that it may add to those.
FORMS = {
    "tensorflow's norm": (
        1,
        MOMENTS
        + """inv = Mul(r, gamma)  scaled = Mul(h, inv)  offset = Mul(mean, inv)
        shift = Sub(beta, offset)  z = Add(scaled, shift)""",
    ),
    "keras's norm": (
        1,
        MOMENTS
        + """inv = Mul(r, gamma)  minus = Neg(mean)  offset = Mul(minus, inv)
        shift = Add(offset, beta)  scaled = Mul(h, inv)  z = Add(scaled, shift)""",
    ),
    "a norm that takes its mean twice": (
        1,
        MOMENTS + "again = ReduceMean(h, last)  centred = Sub(h, again)  z = Mul(centred, r)",
    ),
    "gelu by erfc": (
        0,
        """halved = Mul(half, h)  minus = Neg(h)  scaled = Mul(minus, root_half)  erf = Erf(scaled)
        erfc = Sub(one, erf)  z = Mul(halved, erfc)""",
    ),
    "hard swish that divides": (
        0,
        """wide = Mul(h, six)  raised = Add(wide, three)  gate = Clip(raised, zero, six)
        gated = Mul(wide, gate)  z = Div(gated, six)""",
    ),
    "attention by einsum": (
        1,
        """split = Reshape(h, heads)  s = Einsum<equation = "aecd,abcd->acbe">(split, split)
        p = Softmax(s)  joined = Einsum<equation = "acbe,aecd->abcd">(p, split)
        z = Reshape(joined, tokens)""",
    ),
    "attention less its maximum": (
        1,
        SCORES
        + "top = ReduceMax(s, last)  t = Sub(s, top)  p = Softmax(t)  o = MatMul(p, q)"
        + JOIN,
    ),
    "attention with softmax written out": (
        1,
        SCORES
        + """top = ReduceMax(s, last)  t = Sub(s, top)  e = Exp(t)  sum = ReduceSum(e, last)
        p = Div(e, sum)  o = MatMul(p, q)"""
        + JOIN,
    ),
    "attention with tokens last": (
        1,
        SCORES
        + """p = Softmax(s)  pt = Transpose<perm = [0, 1, 3, 2]>(p)  ot = MatMul(kt, pt)
        o = Transpose<perm = [0, 1, 3, 2]>(ot)"""
        + JOIN,
    ),
    "attention with heads in the batch": (
        1,
        HEADS
        + """m = Reshape(q, merged)  mt = Transpose<perm = [0, 2, 1]>(m)  s = MatMul(m, mt)
        t = Add(s, bias)  p = Softmax(t)  rows = MatMul(p, m)  o = Reshape(rows, apart)"""
        + JOIN,
    ),
    "the attention operator with a bias": (1, HEADS + "o = Attention(q, q, q, bias)" + JOIN),
}


@pytest.mark.parametrize("form", FORMS)
def test_form_is_recognised(keel, tmp_path, form):
    kernels, body = FORMS[form]
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 23]>
        form (float{list(SHAPE)} x) => (float{list(SHAPE)} y) <{CONSTANTS}> {{
            h = MatMul(x, w)  {body}  y = MatMul(z, w)
        }}"""
    )
    random = np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        weights = random.normal(scale=0.25, size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    path = tmp_path / "m.onnx"
    onnx.save(model, path)
    x = random.normal(size=SHAPE).astype(np.float32)

    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x})
    (got,) = keel.outputs(path, "--input", write_npy(tmp_path / "x.npy", x))
    np.testing.assert_allclose(got, expected, atol=1e-4)
    assert keel.json("plan", path, "--device", "cpu")["steps"] == 2 + kernels
