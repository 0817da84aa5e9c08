"""Sequences, optionals, and ranks and wildcards that a run decides, against ONNX Runtime."""

import numpy as np
import pytest

from matrix_models import COUNT, parsed, write_case
from models import write_npy

ROWS = "rows = Shape<end = 1>(x) height = Squeeze(rows, zero)"
SCALARS = "second = Squeeze(one, zero) third = Squeeze(two, zero) last = Squeeze(rest, zero)"
# The positive elements of each row, which differ in number and may be none.
RAGGED = f"""{ROWS} {SCALARS} start = SequenceEmpty()
    list = Loop(height, yes, start) <body = b(int64 i, bool go, seq(float) s) => (on, t) {{
      on = Identity(go) line = Gather(x, i) keep = Greater(line, nought)
      kept = Compress(line, keep) t = SequenceInsert(s, kept) }}>"""
FOUND = """flat = Reshape(x, rest) big = Greater(flat, half) at = NonZero(big)
    column = Transpose(at) found = Squeeze(column)"""
MAYBE = f"""{COUNT} any = Greater(n, first) maybe = If(any) <
    then_branch = a() => (p) {{ p = Optional(x) }},
    else_branch = b() => (q) {{ q = Optional<type: type_proto = float[?, 4]>() }}>"""

# The rows whose first element is large, or one row as a vector.
ROWS_FOUND = """firsts = Gather<axis = 1>(x, first) big = Greater(firsts, nought) at = NonZero(big)
    column = Transpose(at) found = Squeeze(column) kept = Gather(x, found)"""
# Each reads a rank that the data decide, and needs no branch on it.
UNBRANCHED = {
    "squeezed": f"{FOUND} y = Gather(flat, found)",
    "squeezed_rows": f"{ROWS_FOUND} t = Sigmoid(kept) u = Softmax(t) y = Add(u, kept)",
    "squeezed_reduced": f"{ROWS_FOUND} t = ReduceSum(kept, rest) y = Mul(t, ones)",
    "squeezed_reshaped": f"""{ROWS_FOUND} to = Concat<axis = 0>(rest, two)
        y = Reshape(kept, to)""",
    "squeezed_joined": f"""{ROWS_FOUND} t = Slice(kept, one, two, rest)
        y = Concat<axis = -1>(t, kept)""",
    "squeezed_product": f"{ROWS_FOUND} t = Transpose(x) y = MatMul(kept, t)",
    # As PyTorch exports `x[found] = 0.5`.
    "squeezed_assigned": f"""{ROWS_FOUND} lead = Shape(found) to = Concat<axis = 0>(lead, four)
        t = Expand(half, to) u = Reshape(t, to) where = Unsqueeze(found, rest)
        y = ScatterND(x, where, u)""",
}

MODELS = UNBRANCHED | {
    "listed": f"""{SCALARS} t = Transpose(x) a = SequenceConstruct(x, t, ones)
        b = SequenceInsert(a, image, last) c = SequenceErase(b, first) d = SequenceErase(c)
        y = SequenceAt(d, last)""",
    "short_last_part": f"""{SCALARS} parts = SplitToSequence(x, third)
        y = SequenceAt(parts, last)""",
    "short_last_part_of_the_data": f"""{SCALARS} more = Concat<axis = 0>(ones, zeros)
        flat = Reshape(x, rest) all = Concat<axis = 0>(flat, more) keep = Greater(all, nought)
        kept = Compress(all, keep) parts = SplitToSequence(kept, third)
        end = SequenceAt(parts, last) joined = ConcatFromSequence<axis = 0>(parts)
        y = Concat<axis = 0>(end, joined)""",
    "given_sizes": """three = Add(one, two) sizes = Concat<axis = 0>(one, zero, three)
        parts = SplitToSequence<axis = -1>(x, sizes) fewer = SequenceErase(parts, first)
        y = ConcatFromSequence<axis = 1>(fewer)""",
    "open_length": f"""{SCALARS} parts = SplitToSequence<keepdims = 0>(x)
        line = SequenceAt(parts, last) more = SequenceInsert(parts, line, first)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(more)""",
    "position_from_the_data": f"""{COUNT} {SCALARS} t = Transpose(x) odd = Mod(n, third)
        a = SequenceConstruct(t, image) b = SequenceInsert(a, ones, first) at = Add(odd, second)
        y = SequenceAt(b, at)""",
    "insertion_by_the_data": f"""{COUNT} {SCALARS} odd = Mod(n, third) negated = Neg(x)
        twice = Concat<axis = 0>(x, x) a = SequenceConstruct(x, twice)
        b = SequenceInsert(a, negated, odd) y = ConcatFromSequence<axis = 0>(b)""",
    "ragged_joined": f"{RAGGED} y = ConcatFromSequence<axis = 0>(list)",
    "ragged_element": f"{RAGGED} y = SequenceAt(list, last)",
    "ragged_erased": f"""{RAGGED} fewer = SequenceErase(list, first)
        more = SequenceInsert(fewer, ones) y = ConcatFromSequence<axis = 0>(more)""",
    "ragged_mapped": f"""{RAGGED} scaled = SequenceMap(list, half) <body =
        m(float[?] e, float k) => (float[?] r) {{ r = Mul(e, k) }}>
        y = ConcatFromSequence<axis = 0>(scaled)""",
    "ragged_columns": f"""{ROWS} start = SequenceEmpty()
        list = Loop(height, yes, start) <body = b(int64 i, bool go, seq(float) s) => (on, t) {{
          on = Identity(go) end = Unsqueeze(i, zero) part = Slice(x, zero, end, one)
          t = SequenceInsert(s, part, first) }}>
        y = ConcatFromSequence<axis = 1>(list)""",
    "reads_its_last": f"""{COUNT} {SCALARS} start = SequenceConstruct(x)
        list = Loop(n, yes, start) <body = b(int64 i, bool go, seq(float) s) => (on, t) {{
          on = Less(i, third) old = SequenceAt(s, last) new = Mul(old, half)
          t = SequenceInsert(s, new) }}>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(list)""",
    "grows_in_a_branch": f"""{ROWS} start = SequenceEmpty()
        list = Loop(height, yes, start) <body = b(int64 i, bool go, seq(float) s) => (on, t) {{
          on = Identity(go) line = Gather(x, i) head = Gather(line, first)
          up = Greater(head, nought)
          t = If(up) <then_branch = a() => (p) {{ p = SequenceInsert(s, line) }},
                      else_branch = c() => (q) {{ q = Identity(s) }}> }}>
        more = SequenceInsert(list, ones) y = ConcatFromSequence<axis = 0>(more)""",
    "optional": f"""{MAYBE} has = OptionalHasElement(maybe) y = If(has) <
        then_branch = c() => (r) {{ e = OptionalGetElement(maybe) r = Neg(e) }},
        else_branch = d() => (s) {{ s = Identity(x) }}>""",
    "squeezed_first_axis": f"{ROWS_FOUND} y = Softmax<axis = 0>(kept)",
    "squeezed_inner_axis": f"""{FOUND} t = Unsqueeze(flat, zero) u = Concat<axis = 0>(t, t)
        v = Gather<axis = 1>(u, found) w = Unsqueeze(ones, one) y = Add(v, w)""",
    "squeezed_broadcast": f"{FOUND} t = Gather(flat, found) u = Unsqueeze(t, rest) y = Add(u, t)",
    "squeezed_rank": f"{FOUND} shape = Shape(found) y = Size(shape)",
    "squeezed_shape": f"{ROWS_FOUND} y = Shape(kept)",
    "squeezed_shape_carried": f"""{ROWS_FOUND} shape = Shape(kept)
        y = Loop(two, yes, shape) <body = b(int64 i, bool go, int64[?] s) => (on, t) {{
          on = Identity(go) t = Concat<axis = 0>(s, shape) }}>""",
    "squeezed_and_restored": f"""{ROWS_FOUND} shape = Shape(found) rank = Size(shape)
        lone = Equal(rank, first) list = If(lone) <
          then_branch = a() => (p) {{ p = Unsqueeze(found, zero) }},
          else_branch = b() => (q) {{ q = Identity(found) }}> y = Gather(x, list)""",
    "squeezed_twice": f"""{FOUND} square = Add(at, column) both = Squeeze(square)
        y = Add(both, found)""",
    "branch_ranks": f"""{COUNT} any = Greater(n, first) z = If(any) <
        then_branch = a() => (p) {{ p = Unsqueeze(x, zero) }},
        else_branch = b() => (q) {{ q = ReduceSum<keepdims = 0>(x) }}> y = Add(z, half)""",
    "shape_of_branch_ranks": f"""{COUNT} any = Greater(n, first) z = If(any) <
        then_branch = a() => (p) {{ p = Unsqueeze(x, zero) }},
        else_branch = b() => (q) {{ q = Transpose(x) }}> shape = Shape(z)
        t = Expand(half, shape) y = Add(t, z)""",
    "rank_grows": f"""{COUNT} y = Loop(n, yes, half) <body = b(int64 i, bool go, float[] s)
        => (on, t) {{ on = Identity(go) t = Add(s, x) }}>""",
    "rank_keeps_growing": f"""{ROWS} y = Loop(height, yes, x) <body = b(int64 i, bool go, float[] s)
        => (on, t) {{ on = Identity(go) t = Unsqueeze(s, zero) }}>""",
    "empty_start": f"""{ROWS} none = Concat<axis = 0>(zero, zero) start = ConstantOfShape(none)
        y = Loop(height, yes, start) <body = b(int64 i, bool go, float[?, ?] s) => (on, t) {{
          on = Identity(go) t = Concat<axis = 1>(s, x) }}>""",
    "scanned_squeeze": f"""y = Loop(two, yes) <body = b(int64 i, bool go) => (on, t) {{
        on = Identity(go) more = Pad(x, row, half) {COUNT} size = Add(count, two)
        line = Reshape(more, rest) part = Slice(line, zero, size) t = Squeeze(part) }}>""",
    "computed_copy": f"""{ROWS} size = Div(rows, four) to = Concat<axis = 0>(size, rest)
        y = Reshape(x, to)""",
    "computed_quotient": f"""{ROWS} less = Neg(rows) size = Div(less, rows)
        to = Concat<axis = 0>(size, two) y = Reshape(x, to)""",
    "computed_wildcard": f"""{ROWS} size = Sub(rows, two) least = Min(size, zero)
        to = Concat<axis = 0>(least, four) y = Reshape(x, to)""",
}


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnx_runtime(keel, tmp_path, name):
    random = np.random.default_rng(0)
    feeds = [random.standard_normal((rows, 4), np.float32) for rows in (3, 6)]
    feeds += [np.float32([[0, 0, 1, 0]]), np.zeros((2, 4), np.float32)]
    write_case(tmp_path / name, parsed(MODELS[name]), feeds)
    result = keel.check(name)[name]
    assert result["status"] == "passed", result["detail"]


@pytest.mark.parametrize("name", ["listed", "short_last_part", "open_length"])
def test_a_sequence_whose_length_the_shapes_decide_needs_no_pause(keel, tmp_path, name):
    (tmp_path / "m.onnx").write_bytes(parsed(MODELS[name]))
    assert keel.json("plan", "m.onnx", "--shape", "5x4")["pauses"] == 0


@pytest.mark.parametrize(
    "nodes",
    [*UNBRANCHED.values(), f"{ROWS_FOUND} y = Gather<axis = 1>(kept, first)"],
    ids=[*UNBRANCHED, "needs_both_axes"],
)
def test_a_squeezed_count_adds_no_pause(keel, tmp_path, nodes):
    def pauses(text):
        (tmp_path / "m.onnx").write_bytes(parsed(text))
        return keel.json("plan", "m.onnx", "--shape", "5x4")["pauses"]

    assert pauses(nodes) == pauses(nodes.replace("Squeeze(column)", "Squeeze(column, one)"))


def test_a_computed_zero_copies_beside_a_number_for_an_open_size(keel, tmp_path):
    nodes = f"{ROWS} size = Div(rows, four) to = Concat<axis = 0>(size, two) y = Reshape(x, to)"
    x = np.float32([[1, 2], [3, 4]])
    write_case(tmp_path / "case", parsed(nodes, columns="?"), [x])
    assert keel.check("case")["case"]["status"] == "passed"


MISFIT_BODY = f"""{COUNT} y = Loop(n, yes, x) <body = b(int64 i, bool go, float[?, 4] s)
    => (on, t) {{ on = Identity(go) t = Add(s, ones) }}>"""


@pytest.mark.parametrize(
    ("nodes", "good", "bad", "message"),
    [
        (f"{MAYBE} y = OptionalGetElement(maybe)", [1], [0], "no element"),
        (f"{FOUND} y = Gather(found, first)", [1, 1], [1, 0], "no axis"),
        (f"{RAGGED} {COUNT} y = SequenceAt(list, n)", [1, 0], [1, 1], "no position"),
        (f"{RAGGED} y = ConcatFromSequence<axis = 0, new_axis = 1>(list)", [1, 1], [1, 0], "sizes"),
        (MISFIT_BODY, [0], [1], "broadcast"),
    ],
    ids=["optional", "rank", "position", "stack", "body"],
)
def test_only_a_run_that_meets_a_fault_fails(keel, tmp_path, nodes, good, bad, message):
    def words(column):
        x = np.float32([[first, 0, 0, 0] for first in column])
        return "run", "m.onnx", "-i", write_npy(tmp_path / "x.npy", x), "-o", "out"

    (tmp_path / "m.onnx").write_bytes(parsed(nodes))
    keel.text(*words(good))
    assert message in keel.error("invalid_input", *words(bad))
