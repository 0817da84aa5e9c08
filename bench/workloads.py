"""Every benchmark network, at its published size. Only making one imports PyTorch.

Weights are seeded: they cost the same time and memory as trained ones and need no download, but
say nothing about accuracy.
"""

import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

Shape = tuple[int, ...]
Maker = Callable[[], Any]


@dataclass(frozen=True)
class Workload:
    make: Maker
    inputs: Mapping[str, Shape]
    static: bool = True  # No shape depends on the data.
    compiles: bool = True  # torch.compile can give a figure for it.
    opset: int | None = 17  # For the tracing exporter. None is PyTorch's default exporter.
    open_sides: Mapping[str, str] = field(default_factory=dict)  # Their names' prefix, by input.
    outputs: Sequence[str] = ()  # Their names, if the exporter is not to choose them.
    served_by: str = ""  # The workload whose file has open sides, and so serves this one too.
    traces_one: bool = False  # No node holds the batch, so the exporter need run only one image.

    def instantiate(self) -> tuple[Any, list[Any]]:
        import torch

        torch.manual_seed(0)
        net = self.make().eval().requires_grad_(False)
        return net, [torch.rand(shape) for shape in self.inputs.values()]


def network(path: str, *arguments: object, **settings: object) -> Maker:
    module, name = f"networks.{path}".rsplit(".", 1)
    return lambda: getattr(importlib.import_module(module), name)(*arguments, **settings)


def images(make: Maker, batch: int, side: int) -> Workload:
    return Workload(make, {"image": (batch, 3, side, side)})


def frames(height: int, width: int, served_by: str = "") -> Workload:
    inputs = dict.fromkeys(["frame0", "frame1"], (1, 3, height, width))
    open_sides = dict.fromkeys(inputs, "")
    return Workload(network("core.Rife"), inputs, open_sides=open_sides, served_by=served_by)


def wide(make: Maker, *shapes: Shape, compiles: bool = True) -> Workload:
    inputs = {f"input{index}": shape for index, shape in enumerate(shapes)}
    return Workload(
        lambda: network("wide.settled", make(), *shapes)(), inputs, compiles=compiles, opset=None
    )


def from_timm(name: str, batch: int, side: int) -> Workload:
    return wide(network("wide.from_timm", name), (batch, 3, side, side))


def transformer(model: str, *outputs: str, **settings: object) -> Maker:
    return network("wide.from_transformers", model, *outputs, **settings)


def vision(name: str, pick: Callable[[Any], Any], **settings: object) -> Maker:
    return network("wide.from_torchvision", name, pick, **settings)


def form(name: str, outputs: Sequence[str] = ("output",), **channels: int) -> Workload:
    inputs = {key: (1, count, 64, 96) for key, count in channels.items()}
    open_sides = {key: f"{key}_" for key in channels}
    return Workload(network(f"forms.{name}"), inputs, open_sides=open_sides, outputs=outputs)


def any_size(make: Maker) -> Workload:
    return Workload(make, {"image": (1, 3, 64, 96)}, open_sides={"image": ""})


RESNET50 = network("core.resnet50")
CORE = {
    "resnet50-b1": images(RESNET50, 1, 224),
    "resnet50-b64": images(RESNET50, 64, 224),
    "vit384-b2": images(network("core.vit384"), 2, 384),
    "vit384-b32": images(network("core.vit384"), 32, 384),
    "yolov4-tiny": images(network("core.YoloV4Tiny"), 1, 416),
    "lightglue-1024": Workload(
        network("core.SuperPointLightGlue", 1024), {"images": (2, 1, 1024, 1024)}
    ),
    "rife-1080p": frames(1088, 1920),
    "rife-4k": frames(2176, 3840, "rife-1080p"),
    "rife-8k": frames(4320, 7680, "rife-1080p"),
    "faster-rcnn": replace(images(network("core.FasterRcnn"), 1, 800), static=False),
}
WIDE = {
    "yolov8n": wide(network("wide.Yolo8n"), (1, 3, 640, 640)),
    "efficientnet-b0": from_timm("efficientnet_b0", 1, 224),
    "mobilenetv3-b64": from_timm("mobilenetv3_large_100", 64, 224),
    "convnext-t-b32": from_timm("convnext_tiny", 32, 224),
    "swin-t-b8": from_timm("swin_tiny_patch4_window7_224", 8, 224),
    "clip-l14": from_timm("vit_large_patch14_clip_224", 1, 224),
    "sam-b": wide(
        transformer("SamVisionModel", "last_hidden_state", initializer_range=0.02),
        (1, 3, 1024, 1024),
    ),
    "depth-anything-s": wide(
        transformer("DepthAnythingForDepthEstimation", "predicted_depth"), (1, 3, 518, 518)
    ),
    "segformer-b0": wide(
        transformer("SegformerForSemanticSegmentation", "logits", num_labels=150), (1, 3, 512, 512)
    ),
    "latent-decoder": wide(network("wide.LatentDecoder"), (1, 4, 64, 64)),
    "deeplabv3": wide(
        vision("deeplabv3_resnet50", lambda maps: maps["out"], weights_backbone=None),
        (1, 3, 520, 520),
    ),
    "r2plus1d": wide(vision("r2plus1d_18", lambda logits: logits), (4, 3, 16, 112, 112)),
    # PyTorch cannot capture the first two, takes over five minutes to compile the third, and cannot
    # run the last wholly in FP16.
    "rt-detr": wide(
        transformer("RTDetrForObjectDetection", "logits", "pred_boxes", num_labels=80),
        (1, 3, 640, 640),
        compiles=False,
    ),
    "swin2sr": wide(
        transformer("Swin2SRForImageSuperResolution", "reconstruction"),
        (1, 3, 128, 128),
        compiles=False,
    ),
    "esrgan": wide(network("wide.Esrgan"), (1, 3, 256, 256), compiles=False),
    "raft": wide(
        vision("raft_large", lambda flows: flows[-1]),
        (1, 3, 360, 640),
        (1, 3, 360, 640),
        compiles=False,
    ),
}
BATCHES = {
    f"resnet50-b{batch}": replace(images(RESNET50, batch, 224), traces_one=True)
    for batch in (128, 256, 512)
}
FORMS = {
    "rife-11": form("Rife11", input=11),
    "rife-7": form("Rife7", input=7),
    "rife-far": form("RifeFar", frame0=3, frame1=3),
    "lightglue-end2end": form(
        "LightGlueEndToEnd", ["kpts0", "kpts1", "matches0", "mscores0"], image0=1, image1=1
    ),
}
LARGE_PICTURES = {
    "style-transfer": any_size(network("restoration.StyleTransfer")),
    "u-net": any_size(network("restoration.UNet")),
    "shifted-windows": any_size(network("restoration.ShiftedWindows")),
    "channel-attention": any_size(network("restoration.ChannelAttention")),
    "esrgan-any-size": any_size(WIDE["esrgan"].make),
    "latent-decoder-2048": replace(WIDE["latent-decoder"], inputs={"input0": (1, 4, 256, 256)}),
    "swin2sr-1024": replace(WIDE["swin2sr"], inputs={"input0": (1, 3, 1024, 1024)}),
}
NAMED = CORE | WIDE | BATCHES | FORMS | LARGE_PICTURES
TIMM = re.compile(r"timm:([\w.]+):([1-9]\d*):([1-9]\d*)")


def find(name: str) -> Workload:
    if name in NAMED:
        return NAMED[name]
    if match := TIMM.fullmatch(name):
        return from_timm(match[1], int(match[2]), int(match[3]))
    raise LookupError(f"no such workload: {name}; give timm:NAME:BATCH:SIDE or {', '.join(NAMED)}")


def stem(name: str) -> str:
    """The name as it appears in those of files."""
    return name.replace(":", "-")
