"""Models in which the data decide sizes, branches and indices, against ONNX Runtime.

Each is loaded once, with open sizes, and is fed a matrix, a larger one, zeros and an empty one.
"""

import numpy as np
import onnx.parser
import pytest

from matrix_models import COUNT, parsed, write_case
from models import write_npy

OWNERS = "rows = Shape<end = 1>(x) owners = ConstantOfShape<value = int32[1] {0}>(rows)"
REGIONS = f"""
    {OWNERS} batch = Cast<to = 7>(owners) near = Slice(x, zero, two, one)
    sides = Slice(x, two, four, one) size = Mul(sides, sides) far = Add(near, size)
    rois = Concat<axis = 1>(near, far)
"""
MODELS = {
    "non_zero": "y = NonZero(x)",
    "squeeze": "found = NonZero(x) column = Unsqueeze(found, zero) y = Squeeze(column)",
    "feature_map": f"""{COUNT} filters = Transpose<perm = [3, 0, 1, 2]>(image)
        features = Conv(image, filters) kept = Relu(features) y = Slice(kept, one, count, rest)""",
    "compress": f"{COUNT} keep = Reshape(positive, rest) y = Compress(x, keep)",
    "top_k": f"{COUNT} flat = Reshape(x, rest) top, y = TopK(flat, count)",
    "unique": "whole = Floor(x) u, at, y, times = Unique<sorted = 0>(whole)",
    "running_total": "y = CumSum<exclusive = 1, reverse = 1>(x, first)",
    "slice": f"{COUNT} y = Slice(x, one, count)",
    "range": "total = ReduceSumSquare<keepdims = 0>(x) y = Range(nought, total, half)",
    "reshape": f"""{COUNT} odd = Mod(count, two) size = Neg(odd) to = Concat<axis = 0>(size, four)
        y = Reshape(x, to)""",
    "tile": f"{COUNT} times = Concat<axis = 0>(one, count) y = Tile(x, times)",
    "suppression": """boxes = Unsqueeze(x, zero) scores = Transpose<perm = [0, 2, 1]>(boxes)
        y = NonMaxSuppression(boxes, scores, four, half, nought)""",
    "scatter_nd": f"""{COUNT} found = NonZero(positive) at = Transpose(found)
        values = GatherND(x, at) y = ScatterND<reduction = "mul">(x, at, values)""",
    "scatter_rows": """best = ArgMax<axis = 1>(x) shape = Shape(x) at = Expand(best, shape)
        sides = Concat<axis = 0>(four, four) square = Expand(half, sides)
        y = ScatterElements<reduction = "add">(square, at, x)""",
    "roi_mean": f"{REGIONS} y = RoiAlign<output_height = 2>(image, rois, batch)",
    "roi_max": f'{REGIONS} y = RoiAlign<mode = "max", output_width = 2>(image, rois, batch)',
    # Regions that reach so far beyond the image that most of their samples are skipped.
    **{
        f"roi_huge_{mode}": f"""{REGIONS} many = Constant<value_float = 30.0>()
            wide = Mul(rois, many) y = RoiAlign<mode = "{mode}">(image, wide, batch)"""
        for mode in ("avg", "max")
    },
    "branch": f"""{COUNT} any = Greater(n, first)
        y = If(any) <then_branch = a() => (p) {{ p = Concat<axis = 0>(x, x) }},
                     else_branch = b() => (q) {{ q = Neg(x) }}>""",
    # On an empty tensor the guarded side would ask for a Range up to infinity.
    "guarded_range": """found = NonZero(x) columns = Shape<start = 1>(found)
        none = Equal(columns, zero) y = If(none) <then_branch = a() => (p) { p = Identity(half) },
        else_branch = b() => (q) { places = Cast<to = 1>(found)
          least = ReduceMin<keepdims = 0>(places) steps = Range(nought, least, half)
          q = ReduceSum<keepdims = 0>(steps) }>""",
    # Each count's capacity is the square of the one before, so the last overflows.
    "squared_counts": "flat = Reshape(x, rest) kept0 = Slice(flat, zero, four) "
    + "".join(
        f"""column{i} = Unsqueeze(kept{i}, one) same{i} = Equal(column{i}, kept{i})
        signs{i} = Greater(kept{i}, nought) both{i} = And(same{i}, signs{i})
        pairs{i} = NonZero(both{i}) at{i} = Gather(pairs{i}, first)
        kept{i + 1} = Gather(kept{i}, at{i}) """
        for i in range(7)
    )
    + "y = Identity(kept7)",
    "branch_ranks": """rows = Shape<end = 1>(x) few = Less(rows, four)
        y = If(few) <then_branch = a() => (p) { p = Unsqueeze(x, zero) },
                     else_branch = b() => (q) { q = Neg(x) }>""",
    "loop": f"""{COUNT} y = Loop(n, yes, x)
        <body = b(int64 i, bool go, float[?, ?] sum) => (on, new) {{
        new = Concat<axis = 0>(sum, x) on = Less(i, four) }}>""",
    # With a row more, as ONNX Runtime crashes on scanning an empty tensor.
    "scan": """more = Pad(x, row) start = ReduceSum<keepdims = 0>(more, one)
        total, y = Scan(start, more) <num_scan_inputs = 1, scan_input_axes = [1],
          scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
          body = b(float[?] sum, float[?] next) => (float[?] new, float[?] seen) {
            new = Add(sum, next) seen = Mul(sum, next) }>""",
    "determinant": "t = Transpose(x) m = MatMul(t, x) e = EyeLike(m) s = Add(m, e) y = Det(s)",
    "crops": f"""{OWNERS} n = Size(owners) batch = Cast<to = 7>(owners)
        crops = Loop(n, yes) <body = b(int64[1] i, bool go) => (on, crop) {{
          on = Identity(go) next = Add(i, one) box = Slice(x, i, next, zero)
          flat = Reshape(box, four) low = Slice(flat, zero, two) high = Slice(flat, two, four)
          from = Concat<axis = 0>(zeros, low) to = Concat<axis = 0>(ones, high)
          roi = Concat<axis = 0>(from, to) owner = Slice(batch, i, next) end = Add(owner, one)
          own = Slice(image, owner, end, zero) shape = Shape(own) lead = Slice(shape, zero, two)
          sizes = Concat<axis = 0>(lead, pair)
          resized = Resize<mode = "linear", extrapolation_value = 7.0,
            coordinate_transformation_mode = "tf_crop_and_resize">(own, roi, , sizes)
          moved = Transpose<perm = [0, 2, 3, 1]>(resized) crop = Squeeze(moved, zero) }}>
        y = Reshape(crops, rest)""",
}

HELD = ["non_zero", "suppression", "scatter_nd", "top_k", "slice", "roi_mean", "roi_max"]


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnx_runtime(keel, tmp_path, name):
    random = np.random.default_rng(0)
    feeds = [random.standard_normal((rows, 4), np.float32) for rows in (3, 9, 0)]
    write_case(tmp_path / name, parsed(MODELS[name]), [*feeds, np.zeros((2, 4), np.float32)])
    result = keel.check(name)[name]
    assert result["status"] == "passed", result["detail"]


@pytest.mark.parametrize(("name", "pauses"), [*((name, 0) for name in HELD), ("range", 1)])
def test_a_count_with_a_bound_needs_no_pause(keel, tmp_path, name, pauses):
    (tmp_path / "m.onnx").write_bytes(parsed(MODELS[name]))
    plan = keel.json("plan", "m.onnx", "--shape", "5x4")
    assert (plan["pauses"], plan["peak_is_exact"]) == (pauses, pauses == 0)


def test_a_loop_of_crops_is_one_sampling(keel, tmp_path):
    (tmp_path / "m.onnx").write_bytes(parsed(MODELS["crops"]))
    kernels = keel.json("bench", "m.onnx", "--shape", "5x4", "--seconds", 0, "--profile")["kernels"]
    assert "resized" not in {node for kernel in kernels for node in kernel["nodes"]}


@pytest.mark.parametrize("index", [4, -5, 2**32])
@pytest.mark.parametrize(
    "node",
    [
        "y = ScatterElements<axis = 1>(x, at, x)",
        "rows = Unsqueeze(at, two) cube = Expand(x, size) y = ScatterND(x, rows, cube)",
        "batch = ReduceMin<keepdims = 0>(at, one) y = RoiAlign(image, x, batch)",
    ],
)
def test_a_bad_index_is_refused(keel, tmp_path, node, index):
    nodes = f"at = Cast<to = 7>(x) size = Concat<axis = 0>(four, four, four) {node}"
    (tmp_path / "m.onnx").write_bytes(parsed(nodes))
    x = write_npy(tmp_path / "x.npy", np.full((4, 4), index, np.float32))
    assert 'node "y"' in keel.error("invalid_input", "run", "m.onnx", "-i", x, "-o", "out")


@pytest.mark.parametrize(("code", "dtype"), [(10, np.float16), (1, np.float32), (11, np.float64)])
def test_bits_become_floats_and_back(keel, tmp_path, code, dtype):
    bits = np.random.default_rng(0).integers(0, 256, 1 << 14, np.uint8).view(f"i{dtype().itemsize}")
    bits = bits[~np.isnan(bits.view(dtype))]
    integer = onnx.helper.np_dtype_to_tensor_dtype(bits.dtype)
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 26]>
        g({bits.dtype}[?] x) => (y, z)
        {{ y = BitCast<to = {code}>(x) z = BitCast<to = {integer}>(y) }}""")
    onnx.save(model, tmp_path / "m.onnx")
    y, z = keel.outputs("m.onnx", "-i", write_npy(tmp_path / "x.npy", bits))
    assert y.tobytes() == z.tobytes() == bits.tobytes()
