"""Reading models and tensor files: side files, functions, damage and limits."""

import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

from models import field, identity, value, write_model, write_npy, write_pb

X = np.float32([1, -2, 3])
LOCAL = "test.local"


def save(path, nodes, *, opset=17, functions=(), weights=(), inputs=None):
    """A model from `x`, which X fits, to `y`. Nothing in it is checked."""
    graph = helper.make_graph(
        nodes, "test", inputs or [value("x", [3])], [value("y", None)], weights
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(LOCAL, 1)]
    model = helper.make_model(graph, opset_imports=opsets, functions=functions)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture
def answer(keel, tmp_path):
    """The output of a model for X, and any more inputs by name."""

    def run(model, **more):
        return keel.outputs(model, *feed(tmp_path, x=X, **more))[0].tolist()

    return run


@pytest.fixture
def refusal(keel, tmp_path):
    """The one-line message of the error that a model ends in."""

    def run(code, model, **more):
        message = keel.error(code, "run", model, *feed(tmp_path, **{"x": X} | more), "-o", "out")
        assert message.count("\n") == 1
        return message

    return run


def feed(folder, **arrays):
    files = {name: write_npy(folder / f"{name}.npy", array) for name, array in arrays.items()}
    return [word for name, file in files.items() for word in ("-i", f"{name}={file}")]


def with_side_file(folder, **entries):
    """x + w, where w is [10, 20, 30] at offset 3 of `folder`/w.bin, unless `entries` differ."""
    weights = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[3])
    weights.data_location = TensorProto.EXTERNAL
    for key, text in ({"location": "w.bin", "offset": "3"} | entries).items():
        weights.external_data.add(key=key, value=text)
    model = save(folder / "model.onnx", [make_node("Add", ["x", "w"], ["y"])], weights=[weights])
    (folder / "w.bin").write_bytes(b"..." + np.float32([10, 20, 30]).tobytes() + b".")
    return model


@pytest.mark.parametrize("entries", [{}, {"length": "12"}, {"location": "./w.bin"}])
def test_external_data(answer, tmp_path, entries):
    assert answer(with_side_file(tmp_path / "model", **entries)) == [11, 18, 33]


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ({"location": "absent.bin"}, '"absent.bin" is missing'),
        ({"location": "."}, "folder"),
        ({"location": "w.bin\0.txt"}, "null"),
        ({"offset": "5"}, "has only 16"),
        ({"offset": str(2**63 - 1)}, "has only 16"),
        ({"offset": "-1"}, "offset"),
        ({"offset": "3x"}, "offset"),
        ({"length": "8"}, "needs 12 bytes"),
        ({"length": str(2**64)}, "length"),
    ],
)
def test_bad_external_data(refusal, tmp_path, entries, complaint):
    message = refusal("invalid_model", with_side_file(tmp_path / "model", **entries))
    assert complaint in message
    assert 'tensor "w"' in message


@pytest.mark.parametrize("location", ["../model2/w.bin", "{}/model2/w.bin", "link", "door/w.bin"])
def test_external_data_stays_in_the_folder(refusal, tmp_path, location):
    with_side_file(tmp_path / "model2")
    model = with_side_file(tmp_path / "model", location=location.format(tmp_path))
    (tmp_path / "model/link").symlink_to(tmp_path / "model2/w.bin")
    (tmp_path / "model/door").symlink_to(tmp_path / "model2")
    assert "outside the model's folder" in refusal("invalid_model", model)


def test_model_and_data_linked_into_one_cache(answer, tmp_path):
    with_side_file(tmp_path / "blobs")
    for name in ("model.onnx", "w.bin"):
        (tmp_path / name).symlink_to(tmp_path / "blobs" / name)
    assert answer("model.onnx") == [11, 18, 33]


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
)
def test_weights_in_typed_fields(answer, tmp_path, dtype):
    array = np.int64([1, 0, 100 if dtype[0] == "u" else -100]).astype(dtype)
    weights = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(array.dtype), [3], array)
    nodes = [make_node("CastLike", ["w", "x"], ["t"]), make_node("Add", ["x", "t"], ["y"])]
    assert answer(save(tmp_path / "m.onnx", nodes, weights=[weights])) == (X + array).tolist()


def function(name, nodes, opset=17, **options):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(LOCAL, 1)]
    return helper.make_function(LOCAL, name, ["a"], ["b"], nodes, opsets, **options)


def call(name, source, result, **attributes):
    return make_node(name, [source], [result], domain=LOCAL, **attributes)


def referring(node, name, to):
    reference = helper.make_attribute_ref(name, onnx.AttributeProto.FLOAT)
    reference.ref_attr_name = to
    node.attribute.append(reference)
    return node


@pytest.mark.parametrize(("attributes", "slope"), [({"outer": 3.0}, 3), ({}, 0.5)])
def test_function_attributes_pass_inwards_or_take_defaults(answer, tmp_path, attributes, slope):
    leak = referring(make_node("LeakyRelu", ["a"], ["b"]), "alpha", "inner")
    functions = [
        function("Outer", [referring(call("Inner", "a", "b"), "inner", "outer")]),
        function("Inner", [leak], attribute_protos=[helper.make_attribute("inner", 0.5)]),
    ]
    nodes = [call("Outer", "x", "b", **attributes), call("Inner", "b", "y", inner=4.0)]
    assert answer(save(tmp_path / "m.onnx", nodes, functions=functions)) == [1, -8 * slope, 3]


def test_error_in_a_function_names_the_call_and_the_node(refusal, tmp_path):
    body = [make_node("Softmax", ["a"], ["b"], "inside", axis=4)]
    nodes = [call("F", "x", "y")]
    model = save(tmp_path / "m.onnx", nodes, functions=[function("F", body)])
    assert 'node "y/inside" (Softmax)' in refusal("invalid_model", model)


def chain_of_functions(path, depth, calls, innermost):
    """F0 calls F1 `calls` times, and so on."""
    names = ["a", *(f"t{i}" for i in range(calls - 1)), "b"]
    functions = [
        function(f"F{i}", [call(f"F{i + 1}", names[j], names[j + 1]) for j in range(calls)])
        for i in range(depth)
    ]
    functions.append(function(f"F{depth}", [innermost]))
    return save(path, [call("F0", "x", "y")], functions=functions)


def test_limits_of_functions(answer, refusal, tmp_path):
    path, negate = tmp_path / "m.onnx", make_node("Neg", ["a"], ["b"])
    assert answer(chain_of_functions(path, 60, 1, negate)) == [-1, 2, -3]
    assert "64 deep" in refusal("unsupported", chain_of_functions(path, 5000, 1, negate))
    assert "1000000 nodes" in refusal("unsupported", chain_of_functions(path, 12, 10, negate))
    recursive = chain_of_functions(path, 2, 1, call("F1", "a", "b"))
    assert "recursively" in refusal("invalid_model", recursive)


def branch(*nodes):
    return helper.make_graph(nodes, "branch", [], [value(nodes[-1].output[0], None)])


def choose(condition, result, then, otherwise):
    return make_node("If", [condition], [result], then_branch=then, else_branch=otherwise)


def constant(name, array):
    return make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def test_all_that_is_unsupported_is_listed_at_once(refusal, tmp_path):
    hidden = branch(make_node("InBranch", ["x"], ["u"]))
    nodes = [
        constant("c", np.array(True)),
        constant("s", np.array(["text"])),
        choose("c", "t", branch(call("F", "x", "v")), hidden),
        make_node("Scan", ["t"], ["y"]),
    ]
    functions = [function("F", [make_node("InFunction", ["a"], ["b"])])]
    message = refusal("unsupported", save(tmp_path / "m.onnx", nodes, opset=6, functions=functions))
    for part in ("InBranch", "InFunction", "string", "Scan before opset 8"):
        assert part in message


def test_branches_read_enclosing_graphs_in_any_order(answer, tmp_path):
    inner = branch(make_node("Add", ["late", "x"], ["t0"]))
    for depth in range(1, 20):
        inner = branch(choose("c", f"t{depth}", inner, branch(make_node("Neg", ["x"], ["n"]))))
    nodes = [choose("c", "y", inner, branch(make_node("Abs", ["x"], ["n"])))]
    nodes.append(make_node("Relu", ["x"], ["late"]))
    model = save(tmp_path / "m.onnx", nodes, inputs=[value("x", [3]), value("c", [], bool)])
    assert answer(model, c=np.array(True)) == [2, -2, 6]
    assert answer(model, c=np.array(False)) == [1, 2, 3]


def test_subgraphs_nested_too_deep(refusal, tmp_path):
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    (tmp_path / "m.onnx").write_bytes(field(7, graph))
    assert "64 deep" in refusal("unsupported", "m.onnx")


def test_a_branch_on_sizes_or_on_pixels(keel, tmp_path):
    def model(measure):
        nodes = [
            *measure,
            constant("three", np.array(3)),
            make_node("Less", ["n", "three"], ["c"]),
            choose("c", "y", *(branch(make_node(op, ["x"], ["t"])) for op in ("Neg", "Abs"))),
        ]
        return save(tmp_path / "m.onnx", nodes, inputs=[value("x", ["h", "w"])])

    by_size = [make_node("Size", ["x"], ["n"])]
    total = make_node("ReduceSum", ["x"], ["s"], keepdims=0)
    by_data = [total, make_node("Cast", ["s"], ["n"], to=TensorProto.INT64)]
    for measure in (by_size, by_data):
        for size, expected in ((2, -1), (3, 1)):
            (y,) = keel.outputs(model(measure), *feed(tmp_path, x=np.ones((1, size), "f4")))
            assert y.tolist() == [[expected] * size]


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ([make_node("Neg", ["y"], ["t"]), make_node("Neg", ["t"], ["y"])], "cycle"),
        ([make_node("Neg", ["x"], ["y"]), make_node("Abs", ["x"], ["y"])], '"y" is defined twice'),
        ([make_node("Neg", ["x"], ["t"])], 'tensor "y", which nothing makes'),
        ([make_node("Add", ["x"], ["y"])], 'node "y" (Add): input 1 is missing'),
        ([make_node("Add", ["x", "x", "x"], ["y"])], "at most 2 inputs"),
        ([make_node("Neg", ["x"], ["t", "y"])], "no output 1"),
        ([make_node("Concat", ["x"], ["y"], "join")], '"join" (Concat): attribute "axis"'),
        ([make_node("Elu", ["x"], ["y"], alpha="big")], '"alpha" must be a float'),
        ([make_node("ReduceSum", ["x"], ["y"], keepdims=2)], '"keepdims" must be 0 or 1'),
        ([make_node("Shape", ["x"], ["y"])], "declared as float32"),
        ([constant("i", np.array(3)), make_node("Gather", ["x", "i"], ["y"])], "index 3"),
    ],
)
def test_contradictions(refusal, tmp_path, nodes, complaint):
    assert complaint in refusal("invalid_model", save(tmp_path / "m.onnx", nodes))


def test_a_bad_fed_value_is_the_inputs_fault(answer, refusal, tmp_path):
    nodes = [make_node("Reshape", ["x", "to"], ["y"], "regroup")]
    inputs = [value("x", [3]), value("to", ["n"], np.int64)]
    default = numpy_helper.from_array(np.int64([1, 3]), "to")
    for weights in ([], [default]):
        model = save(tmp_path / "m.onnx", nodes, inputs=inputs, weights=weights)
        assert answer(model, to=np.int64([-1, 1])) == [[1], [-2], [3]]
        assert "regroup" in refusal("invalid_input", model, to=np.int64([2, -1]))
        assert '"to"' in refusal("invalid_input", model, to=np.int32([3]))
    assert answer(model) == [[1, -2, 3]]


def test_open_rank_and_squeeze_without_axes(keel, tmp_path):
    for declared in (None, ["a", "b"]):
        nodes = [make_node("Squeeze", ["x"], ["y"])]
        model = save(tmp_path / "m.onnx", nodes, inputs=[value("x", declared)])
        for shape, expected in (((1, 3), (3,)), ((2, 3), (2, 3))):
            assert keel.outputs(model, *feed(tmp_path, x=np.ones(shape, "f4")))[0].shape == expected


def test_sizes_of_one_name_may_differ(answer, tmp_path):
    nodes = [make_node("Concat", ["x", "z"], ["y"], axis=0)]
    model = write_model(
        tmp_path / "m.onnx", nodes, [value("x", ["n"]), value("z", ["n"])], [value("y", ["n"])]
    )
    assert answer(model, z=np.float32([4])) == [1, -2, 3, 4]


def test_damaged_models_end_in_typed_errors(keel, tmp_path):
    weights = [numpy_helper.from_array(np.int64([3, 1]), "to")]
    nodes = [
        make_node("Reshape", ["x", "to"], ["t"]),
        make_node("Transpose", ["t"], ["u"], perm=[1, 0]),
        make_node("Concat", ["u", "u"], ["y"], axis=-1),
    ]
    intact = save(tmp_path / "m.onnx", nodes, weights=weights).read_bytes()
    chance = random.Random(0)
    damaged = [intact[:size] for size in range(len(intact))]
    damaged += [
        intact[:at] + chance.randbytes(1) + intact[at + 1 :]
        for at in range(len(intact))
        for _ in "12"
    ]
    for number, content in enumerate(damaged):
        write_pb(tmp_path / f"cases/{number}/test_data_set_0/input_0.pb", X)
        (tmp_path / f"cases/{number}/model.onnx").write_bytes(content)
    results = keel.check("cases")
    assert len(results) == len(damaged)
    assert not [case for case in results.values() if "error[internal]" in case["detail"]]
    for size in range(len(intact) // 2):
        assert "error[invalid_model]" in results[str(size)]["detail"]
        assert "model.onnx" in results[str(size)]["detail"]


GRID = np.arange(24).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("array", "version"),
    [
        (np.asfortranarray(GRID, "f4"), 1),
        (GRID.astype(">i2"), 2),
        (np.asfortranarray(GRID, ">f8"), 3),
        (GRID % 2 == 0, 1),
        (np.array(1.5, "f2"), 1),
        (np.zeros((0, 3), "u8"), 1),
    ],
)
def test_npy_forms(keel, tmp_path, array, version):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, array, (version, 0))
    native = array.astype(array.dtype.newbyteorder("="))
    (y,) = keel.outputs(identity(tmp_path, array.shape, native.dtype), "-i", "x.npy")
    np.testing.assert_array_equal(y, native, strict=True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:7],
        lambda content: content[:40],
        lambda content: content + b"more",
        lambda content: content.replace(b"NUMPY\1", b"NUMPY\4"),
        lambda content: content.replace(b"<f4", b"<c8"),
        lambda content: content.replace(b"(3,), ", b"(-3,),"),
        lambda content: content.replace(b"(3,)", b"(3,,"),
        lambda content: content.replace(b"(3,), }" + b" " * 20, b"(3, 4611686018427387905), }"),
        lambda content: content.replace(b"False", b"Maybe"),
    ],
)
def test_damaged_npy(keel, tmp_path, damage):
    file = write_npy(tmp_path / "frame.npy", X)
    file.write_bytes(damage(file.read_bytes()))
    words = "run", identity(tmp_path, [3]), "-i", file, "-o", "out"
    assert "frame.npy" in keel.error("invalid_input", *words)
