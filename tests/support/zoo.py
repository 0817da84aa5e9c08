"""The pretrained ONNX models of the shared folder."""

import numpy as np
import onnx
from onnx import numpy_helper

ONNX_MODELS = [
    "blazeface-nms",
    "deimv2-atto",
    "espcn-x3",
    "fastestdet",
    "lighterglue",
    "lyt-net",
    "ppocr-cls",
    "ppocr-det",
    "ppocr-rec",
    "retinaface-qdq",
    "selfie-segmentation",
    "squeezenet-fp16",
    "ultraface-rfb-320",
    "xfeat",
    "yunet",
]


def data_of(folder):
    """The inputs by name, and the expected outputs."""

    def tensors(kind):
        paths = (folder / "test_data_set_0").glob(f"{kind}_*.pb")
        ordered = sorted(paths, key=lambda path: int(path.stem.rpartition("_")[2]))
        return {
            proto.name: numpy_helper.to_array(proto) for proto in map(onnx.load_tensor, ordered)
        }

    return tensors("input"), list(tensors("output").values())


def in_order(name, outputs):
    """Two models sort their rows by scores so close that rounding swaps them."""
    if name == "xfeat":
        return [output[np.lexsort(outputs[0].T)] for output in outputs]
    if name == "deimv2-atto":
        labels, boxes, _ = outputs
        return [output[:, np.lexsort([boxes[0].sum(1), labels[0]])] for output in outputs]
    return outputs
