"""Models in ONNX's text format that take a matrix `x` of four columns, and give `y`."""

import onnx.parser
import onnxruntime

from models import write_pb

# ONNX Runtime ignores the region along an axis that keeps its size, so `pair` is not the image's.
CONSTANTS = """
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] four = {4},
    int64[1] rest = {-1}, float[2] zeros = {0, 0}, int64 first = {0}, float nought = {0},
    float half = {0.5}, float[2] ones = {1, 1}, bool yes = {1}, int64[2] pair = {5, 6},
    int64[4] row = {1, 0, 0, 0}, float[1, 1, 3, 4] image = {1, 5, 2, 7, 3, 9, 4, 0, 8, 6, 2, 1}
"""
# How many elements are positive, as a scalar `n` and as a list `count`.
COUNT = """
    positive = Greater(x, nought)
    flags = Cast<to = 7>(positive)
    n = ReduceSum<keepdims = 0>(flags)
    count = Unsqueeze(n, zero)
"""


def parsed(nodes, columns=4):
    header = '<ir_version: 9, opset_import: ["": 19]>'
    graph = f"g(float[?, {columns}] x) => (y) <{CONSTANTS}> {{{nodes}}}"
    return onnx.parser.parse_model(f"{header} {graph}").SerializeToString()


def write_case(folder, model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    for number, x in enumerate(feeds):
        write_pb(folder / f"test_data_set_{number}/input_0.pb", x, "x")
        for index, y in enumerate(session.run(None, {"x": x})):
            write_pb(folder / f"test_data_set_{number}/output_{index}.pb", y)
    (folder / "model.onnx").write_bytes(model)
