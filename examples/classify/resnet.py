"""Writes a Hugging Face ResNet with bottleneck blocks as ONNX, straight from its weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Weights = Mapping[str, NDArray[np.float32]]


class Builder:
    """Each method adds nodes and returns the name of their result."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def node(self, op: str, name: str, inputs: Sequence[str], **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv_norm(self, x: str, name: str, stride: int = 1) -> str:
        kernel = f"{name}.convolution.weight"
        padding = self.weights[kernel].shape[-1] // 2
        x = self.node("Conv", f"{name}.conv", [x, kernel], strides=[stride] * 2, pads=[padding] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        statistics = [f"{name}.normalization.{part}" for part in parts]
        return self.node("BatchNormalization", f"{name}.norm", [x, *statistics])

    def conv_norm_relu(self, x: str, name: str, stride: int = 1) -> str:
        return self.node("Relu", f"{name}.relu", [self.conv_norm(x, name, stride)])

    def bottleneck(self, x: str, name: str, stride: int) -> str:
        y = self.conv_norm_relu(x, f"{name}.layer.0")
        y = self.conv_norm_relu(y, f"{name}.layer.1", stride)
        y = self.conv_norm(y, f"{name}.layer.2")
        if f"{name}.shortcut.convolution.weight" in self.weights:
            x = self.conv_norm(x, f"{name}.shortcut", stride)
        return self.node("Relu", f"{name}.relu", [self.node("Add", f"{name}.add", [y, x])])


def to_onnx(depths: Sequence[int], weights: Weights, size: int) -> onnx.ModelProto:
    """A model from `image` [batch, 3, size, size] to `probabilities` [batch, classes]."""
    net = Builder(weights)
    x = net.conv_norm_relu("image", "resnet.embedder.embedder", stride=2)
    x = net.node("MaxPool", "pool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(depths):
        for layer in range(depth):
            stride = 2 if stage > 0 and layer == 0 else 1
            x = net.bottleneck(x, f"resnet.encoder.stages.{stage}.layers.{layer}", stride)
    x = net.node("Flatten", "features", [net.node("GlobalAveragePool", "average", [x])])
    x = net.node("Gemm", "logits", [x, "classifier.1.weight", "classifier.1.bias"], transB=1)
    x = net.node("Softmax", "probabilities", [x])

    used = {name for node in net.nodes for name in node.input}
    classes = len(weights["classifier.1.bias"])
    graph = helper.make_graph(
        net.nodes,
        "resnet",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, size, size])],
        [helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, ["batch", classes])],
        [numpy_helper.from_array(value, name) for name, value in weights.items() if name in used],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
