"""Programs that use ONNX Runtime through other libraries, and know nothing of Keel.

Each has a step that makes its models, with seeded weights unless the library has its own, and one
that runs them and gives arrays. `clients.py` runs that on both runtimes.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keel_cli import Array

Results = dict[str, Array]


def photo(zoo: Path, name: str = "astronaut") -> Any:
    from PIL import Image

    return Image.open(zoo / f"photos/{name}.png").convert("RGB")


def export(network: Any, side: int, path: Path, open_axes: dict[int, str] | None = None) -> None:
    import torch

    axes = {"image": open_axes} if open_axes else None
    example = (torch.zeros(1, 3, side, side),)
    torch.onnx.export(
        network.eval(), example, path, input_names=["image"], dynamic_axes=axes, dynamo=False
    )


def make_classifier(folder: Path, zoo: Path) -> None:
    import transformers
    from optimum.onnxruntime import ORTModelForImageClassification

    config = transformers.ViTConfig(
        hidden_size=96, num_hidden_layers=3, num_attention_heads=3, num_labels=20
    )
    transformers.ViTForImageClassification(config).save_pretrained(folder / "torch")
    transformers.ViTImageProcessor().save_pretrained(folder / "torch")
    exported = ORTModelForImageClassification.from_pretrained(folder / "torch", export=True)
    exported.save_pretrained(folder)


def classify(folder: Path, zoo: Path) -> Results:
    from optimum.onnxruntime import ORTModelForImageClassification
    from transformers import AutoImageProcessor, pipeline

    model = ORTModelForImageClassification.from_pretrained(folder)
    processor = AutoImageProcessor.from_pretrained(folder / "torch")
    answers = pipeline("image-classification", model=model, image_processor=processor)(photo(zoo))
    return {key: np.array([answer[key] for answer in answers]) for key in ("label", "score")}


def make_face_models(folder: Path, zoo: Path) -> None:
    """With the inputs and outputs of SCRFD, ArcFace and the model of sex and age."""
    import torch
    from torch import nn

    def layers(count: int) -> list[Any]:
        widths = [3] + [16] * count
        convolutions = [nn.Conv2d(widths[i], widths[i + 1], 3, 2, 1) for i in range(count)]
        for layer in convolutions:
            nn.init.kaiming_normal_(layer.weight)
        return [nn.Sequential(layer, nn.PReLU(16)) for layer in convolutions]

    def head(numbers: int) -> Any:
        return nn.Sequential(*layers(4), nn.AvgPool2d(6), nn.Flatten(), nn.Linear(16, numbers))

    class Detector(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layers = nn.ModuleList(layers(5))
            self.head = nn.Conv2d(16, 2 * 15, 3, padding=1)

        def forward(self, image: Any) -> list[Any]:
            maps = [image := layer(image) for layer in self.layers][2:]
            rows = [self.head(each).permute(0, 2, 3, 1).reshape(-1, 15) for each in maps]
            eyes_nose_mouth = torch.tensor([-2, -2, 2, -2, 0, 0, -2, 2, 2, 2])
            return [
                *[each[:, :1].sigmoid() for each in rows],
                *[each[:, 1:5].abs() + 4 for each in rows],
                *[each[:, 5:] + eyes_nose_mouth for each in rows],
            ]

    export(Detector(), 640, folder / "detector.onnx", {2: "height", 3: "width"})
    export(head(512), 112, folder / "recogniser.onnx", {0: "batch"})
    export(head(3), 96, folder / "attributes.onnx", {0: "batch"})


def analyse_faces(folder: Path, zoo: Path) -> Results:
    from insightface.app import FaceAnalysis

    analysis = FaceAnalysis(str(folder), providers=["CPUExecutionProvider"])
    analysis.prepare(ctx_id=-1, det_size=(320, 320))
    faces = analysis.get(np.array(photo(zoo))[..., ::-1])[:5]
    keys = "bbox", "kps", "det_score", "embedding", "gender"
    return {key: np.array([face[key] for face in faces]) for key in keys}


def prepare_detector(folder: Path, zoo: Path) -> None:
    from onnxruntime import quantization

    quantization.quant_pre_process(zoo / "fastestdet/model.onnx", folder / "prepared.onnx")


def quantise(folder: Path, zoo: Path) -> Results:
    """The scales that each method of calibration finds for a pretrained detector."""
    import onnx
    from onnxruntime import quantization

    class Photos(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.names = ["astronaut", "chelsea", "coffee"]

        def get_next(self) -> Results | None:
            if not self.names:
                return None
            pixels = np.array(photo(zoo, self.names.pop()).resize((352, 352)), np.float32) / 255
            return {"input.1": pixels.transpose(2, 0, 1)[None]}

    prepared, quantised = folder / "prepared.onnx", folder / "quantised.onnx"
    results = {}
    for method in ("MinMax", "Percentile"):
        how = quantization.CalibrationMethod[method]
        quantization.quantize_static(prepared, quantised, Photos(), calibrate_method=how)
        graph = onnx.load(quantised).graph
        constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        scales = [node.input[1] for node in graph.node if node.op_type == "QuantizeLinear"]
        results[method] = np.sort([constants[name] for name in scales])
    return results


def make_yolo(folder: Path, zoo: Path) -> None:
    import torch
    from ultralytics import YOLO

    yolo = YOLO("yolo11n.yaml")
    # Without the statistics of a real picture, seeded layers fade and all scores are equal.
    for module in yolo.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    pixels = torch.tensor(np.array(photo(zoo).resize((320, 320)))).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        yolo.model.train()(pixels)
    yolo.save(folder / "yolo.pt")
    YOLO(folder / "yolo.pt").export(format="onnx", imgsz=320, simplify=False)


def detect(folder: Path, zoo: Path) -> Results:
    from ultralytics import YOLO

    (found,) = YOLO(folder / "yolo.onnx")(photo(zoo), conf=1e-4, max_det=5, device="cpu")
    return {key: getattr(found.boxes, key).numpy() for key in ("xyxy", "conf", "cls")}


def identify_files(folder: Path, zoo: Path) -> Results:
    from magika import Magika

    files = [zoo / "README.md", zoo / "photos/page.png", zoo / "yunet/model.onnx", Path(__file__)]
    answers = Magika().identify_paths(files)
    return {
        "label": np.array([str(answer.output.label) for answer in answers]),
        "score": np.array([answer.score for answer in answers]),
    }


def find_speech(folder: Path, zoo: Path) -> Results:
    """In bursts of a buzz whose pitch wavers, as a voice's does."""
    from faster_whisper import vad

    time = np.arange(512 * 160) / 16000
    phase = 2 * np.pi * 140 * time + 12 * np.sin(2 * np.pi * 3 * time)
    buzz = sum(np.sin(number * phase) / number for number in range(1, 20))
    sound = (0.2 * buzz * np.sin(2 * np.pi * time).clip(0)).astype(np.float32)
    spans = vad.get_speech_timestamps(sound, vad.VadOptions(min_silence_duration_ms=100))
    return {
        "probabilities": vad.get_vad_model()(sound),
        "spans": np.array([len(spans), *(span[key] for span in spans for key in ("start", "end"))]),
    }


def call_export(folder: Path, zoo: Path) -> Results:
    import torch
    import torchvision

    image = torch.rand(2, 3, 64, 64)
    program = torch.onnx.export(torchvision.models.resnet18().eval(), (image,), verbose=False)
    return {"logits": program(image)[0].numpy()}


class Client(NamedTuple):
    run: Callable[[Path, Path], Results]
    make: Callable[[Path, Path], None] | None = None
    needs_package: bool = False  # Whether it imports the parts of ONNX Runtime that are Python.


CLIENTS = {
    "optimum": Client(classify, make_classifier, needs_package=True),
    "insightface": Client(analyse_faces, make_face_models),
    "quantize_static": Client(quantise, prepare_detector, needs_package=True),
    "ultralytics": Client(detect, make_yolo),
    "magika": Client(identify_files),
    "faster-whisper": Client(find_speech),
    "torch.onnx": Client(call_export),
}


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("client", choices=CLIENTS)
    parser.add_argument("folder", type=Path, help="for its models")
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--results", type=Path, help="an .npz file; without it, models are made")
    options = parser.parse_args()
    torch.manual_seed(0)
    client = CLIENTS[options.client]
    if options.results:
        np.savez(options.results, allow_pickle=False, **client.run(options.folder, options.zoo))
    elif client.make:
        client.make(options.folder, options.zoo)


if __name__ == "__main__":
    main()
