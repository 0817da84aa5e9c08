"""The list of operators in the docs."""

import re

import onnx
from onnx import helper

import list_operators
from models import value, write_model


def test_is_up_to_date():
    assert list_operators.PAGE.read_text() == list_operators.page(), "run scripts/list_operators.py"


def test_has_exactly_the_standard_operators_that_keel_knows(keel, tmp_path):
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    # Those that files have in the standard domain, though ONNX does not define them.
    names |= {"SimplifiedLayerNormalization", "EfficientNMS_TRT", "Affine", "Crop", "DynamicSlice"}
    names |= {"ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"}
    names |= {
        "CausalConvWithState",
        "GeGLU",
        "LinearAttention",
        "SwiGLU",
    }  # Newer than the package.
    nodes = [helper.make_node(name, ["x"], [name]) for name in names]
    model = write_model(tmp_path / "all.onnx", nodes, [value("x", [1])], [value("Abs", [1])])
    unknown = {
        line.removeprefix("operator ") for line in keel.json("inspect", model)["unsupported"]
    }
    table = list_operators.page().partition(list_operators.HEADER)[2]
    assert set(re.findall(r"`(\w+)`", table)) == names - unknown
