"""A node of each operator, with operands that take no heed of what it needs."""

import re
from itertools import product

import numpy as np
import onnx
from onnx import helper, numpy_helper

from list_operators import PAGE

KIND = onnx.defs.OpSchema.AttrType
PLAIN_ATTRIBUTES = {KIND.INT: 1, KIND.INTS: [1, 1], KIND.FLOAT: 0.5, KIND.FLOATS: [0.5, 2.0]}


def model_of(schema, shape, size):
    """With `size` as the first extent of its first input. With None, that is a constant too."""
    attributes = {
        name: PLAIN_ATTRIBUTES[attribute.type]
        for name, attribute in schema.attributes.items()
        if attribute.type in PLAIN_ATTRIBUTES and (attribute.required or len(shape) == 4)
    }
    weights = [
        numpy_helper.from_array(
            np.ones(shape, "f4") if "tensor(float)" in each.types else np.int64([1, 2]), each.name
        )
        for each in schema.inputs
    ]
    names = [weight.name for weight in weights]
    inputs = []
    if weights and size is not None:
        fed = weights.pop(0)
        inputs = [helper.make_tensor_value_info(fed.name, fed.data_type, [size, *fed.dims[1:]])]
    node = helper.make_node(schema.name, names, ["y"])
    node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
    graph = helper.make_graph([node], "", inputs, [onnx.ValueInfoProto(name="y")], weights)
    opsets = [helper.make_opsetid("", schema.since_version)]
    return helper.make_model(graph, opset_imports=opsets).SerializeToString()


def test_each_is_built_or_refused(keel, tmp_path):
    names = filter(onnx.defs.has, set(re.findall(r"`(\w+)`", PAGE.read_text())))
    for name, rank, size in product(names, (2, 3, 4), (2, "n", None)):
        folder = tmp_path / f"cases/{name}-{rank}-{size}"
        folder.mkdir(parents=True)
        (folder / "model.onnx").write_bytes(model_of(onnx.defs.get_schema(name), [2] * rank, size))
    cases = keel.check("cases")
    assert len(cases) > 1000
    assert not {name: case for name, case in cases.items() if "error[internal]" in case["detail"]}
