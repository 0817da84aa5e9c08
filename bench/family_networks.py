"""One small network with seeded weights for each family in timm, torchvision and transformers."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch.utils import _pytree
from transformers.models.auto import modeling_auto

# A way to build a network, and the sides of the pictures to try on it.
Candidate = tuple[Callable[[], Any], list[int]]

MOST_PARAMETERS = 200_000_000
TASKS = [
    "IMAGE_CLASSIFICATION",
    "OBJECT_DETECTION",
    "SEMANTIC_SEGMENTATION",
    "UNIVERSAL_SEGMENTATION",
    "DEPTH_ESTIMATION",
    "IMAGE_TO_IMAGE",
    "IMAGE",
    "BACKBONE",
]


def _torchvision_families() -> dict[str, list[str]]:
    families = defaultdict(list)
    for name in torchvision.models.list_models():
        module = torchvision.models.get_model_builder(name).__module__
        # The others take clips or pairs of pictures, or are quantised for PyTorch's own kernels.
        if module.split(".")[2] not in ("optical_flow", "quantization", "video"):
            families[module.removeprefix("torchvision.models.")].append(name)
    return families


def _transformers_classes() -> dict[str, str]:
    """Of the first task that each family has."""
    classes: dict[str, str] = {}
    for task in TASKS:
        for family, names in getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES").items():
            classes.setdefault(family, names if isinstance(names, str) else names[0])
    return {family: name for family, name in classes.items() if not family.startswith("timm_")}


def names() -> list[str]:
    return [
        *(f"timm:{name}" for name in sorted(timm.list_modules()) if timm.list_models(module=name)),
        *(f"torchvision:{name}" for name in sorted(_torchvision_families())),
        *(f"transformers:{name}" for name in sorted(_transformers_classes())),
    ]


def _parameter_count(build: Callable[[], Any]) -> float:
    """Infinite for a network that cannot be built without its weights."""
    with suppress(Exception), torch.device("meta"):
        return int(sum(weight.numel() for weight in build().parameters()))
    return math.inf


def _smallest(build: Callable[[str], Any], members: list[str]) -> str:
    """Counting takes time, so it looks among a dozen, and first at those that sound small."""
    hints = "atto", "femto", "pico", "nano", "tiny", "xxs", "small", "_t", "_s", "b0", "18"
    likely = sorted(members, key=lambda name: not any(hint in name for hint in hints))[:12]
    return min(likely, key=lambda name: _parameter_count(partial(build, name)))


def _from_timm(family: str) -> Iterator[Candidate]:
    members = timm.list_models(module=family, exclude_filters="test_*")
    name = _smallest(timm.create_model, members)
    own = timm.models.get_pretrained_cfg(name).input_size[-1]
    yield partial(timm.create_model, name), [64, own]


def _from_torchvision(family: str) -> Iterator[Candidate]:
    def build(name: str) -> Any:
        builder = torchvision.models.get_model_builder(name)
        options: dict[str, Any] = {}
        if "weights_backbone" in inspect.signature(builder).parameters:
            options["weights_backbone"] = None
        if family.startswith("detection") and not name.startswith("ssd"):
            options |= {"min_size": 128, "max_size": 128}
        return builder(**options)

    yield partial(build, _smallest(build, _torchvision_families()[family])), [64, 224, 299]


def _make_shallow(config: Any) -> None:
    for key, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            _make_shallow(value)
        elif key in ("num_hidden_layers", "encoder_layers", "decoder_layers") and value:
            setattr(config, key, min(value, 2))
        elif key == "depths" and value:
            config.depths = [min(depth, 2) for depth in value]


def _from_transformers(family: str) -> Iterator[Candidate]:
    kind = getattr(transformers, _transformers_classes()[family])
    for is_shallow in (True, False):  # Some heads read layers by their numbers.
        config = transformers.AutoConfig.for_model(family)
        if is_shallow:
            _make_shallow(config)
        own = getattr(getattr(config, "vision_config", config), "image_size", None) or 224
        yield partial(kind, config), [64, own if isinstance(own, int) else own[0], 256, 384]


class _Tensors(torch.nn.Module):
    """Gives a network's float results as a flat list."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Any) -> list[Any]:
        if isinstance(self.network, transformers.PreTrainedModel):
            results = self.network(pixel_values=image)
        else:
            results = self.network(image)
        leaves = _pytree.tree_leaves(results)
        return [leaf for leaf in leaves if torch.is_tensor(leaf) and leaf.is_floating_point()]


def _enliven(network: Any, image: Any) -> None:
    """In a new network, weights of zero hide whole branches, and the norms let results fade."""
    for weight in network.parameters():
        if weight.is_floating_point() and weight.abs().max() < 1e-4:
            weight.normal_(std=0.1 if weight.dim() < 2 else 0.02)
    for module in network.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.train().momentum = 0.5  # A variance near zero would magnify rounding errors.
    network(torch.cat([image, torch.randn_like(image)]))
    network.eval()


def instantiate(name: str) -> tuple[Any, Any]:
    """The network, and a batch of two pictures of the least side that it takes."""
    library, family = name.split(":")
    sources = {"timm": _from_timm, "torchvision": _from_torchvision}
    failure = Exception("it is too large")
    torch.manual_seed(0)
    for build, sides in sources.get(library, _from_transformers)(family):
        if MOST_PARAMETERS < _parameter_count(build) < math.inf:
            continue
        try:
            network = _Tensors(build()).eval()
        except Exception as error:
            failure = error
            continue
        for side in sides:
            image = torch.randn(2, 3, side, side)
            try:
                with torch.no_grad():
                    network.eval()(image)
                    _enliven(network, image)
                return network, image
            except Exception as error:
                failure = error
    raise failure
