"""Classifiers, two detectors, a keypoint matcher and a frame interpolator."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _conv(c_in: int, c_out: int, kernel: int, stride: int = 1, slope: float = 0.1) -> nn.Module:
    conv = nn.Conv2d(c_in, c_out, kernel, stride, kernel // 2)
    nn.init.kaiming_normal_(conv.weight, a=slope)
    return nn.Sequential(conv, nn.LeakyReLU(slope) if slope else nn.ReLU())


class _CspBlock(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.entry, self.merge = _conv(c, c, 3), _conv(c, c, 1)
        self.first, self.second = _conv(c // 2, c // 2, 3), _conv(c // 2, c // 2, 3)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.entry(x)
        first = self.first(x[:, x.shape[1] // 2 :])
        merged = self.merge(torch.cat([self.second(first), first], 1))
        return F.max_pool2d(torch.cat([x, merged], 1), 2), merged


class YoloV4Tiny(nn.Module):
    """Both raw detection heads, batch norm folded."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_conv(3, 32, 3, 2), _conv(32, 64, 3, 2))
        self.blocks = nn.ModuleList(_CspBlock(c) for c in (64, 128, 256))
        self.neck = nn.Sequential(_conv(512, 512, 3), _conv(512, 256, 1))
        self.coarse = nn.Sequential(_conv(256, 512, 3), nn.Conv2d(512, 255, 1))
        self.lateral = _conv(256, 128, 1)
        self.fine = nn.Sequential(_conv(384, 256, 3), nn.Conv2d(256, 255, 1))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        x = self.stem(image)
        for block in self.blocks:
            x, skip = block(x)
        x = self.neck(x)
        up = F.interpolate(self.lateral(x), scale_factor=2.0)
        return self.coarse(x), self.fine(torch.cat([up, skip], 1))


def _rescale(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else F.interpolate(x, scale_factor=factor, mode="bilinear")


def warp_by_flow(image: Tensor, flow: Tensor) -> Tensor:
    """Coordinates stay in float32: float16 cannot address the pixels of a 4K frame."""
    height, width = image.shape[2:]
    xs = torch.arange(width, device=image.device).float().view(1, 1, -1) + flow[:, 0].float()
    ys = torch.arange(height, device=image.device).float().view(1, -1, 1) + flow[:, 1].float()
    grid = torch.stack([xs * 2 / (width - 1) - 1, ys * 2 / (height - 1) - 1], -1)
    warped = F.grid_sample(image.float(), grid, padding_mode="border", align_corners=True)
    return warped.to(image.dtype)


class _FlowBlock(nn.Module):
    def __init__(self, c_in: int, c: int, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.down = nn.Sequential(_conv(c_in, c // 2, 3, 2, 0.2), _conv(c // 2, c, 3, 2, 0.2))
        self.convs = nn.ModuleList(nn.Conv2d(c, c, 3, 1, 1) for _ in range(8))
        self.gains = nn.Parameter(torch.rand(8, c, 1, 1))
        self.up = nn.Sequential(nn.ConvTranspose2d(c, 24, 4, 2, 1), nn.PixelShuffle(2))

    def forward(self, x: Tensor, flow: Tensor | None) -> tuple[Tensor, Tensor]:
        x = _rescale(x, 1 / self.scale)
        if flow is not None:
            x = torch.cat([x, _rescale(flow, 1 / self.scale) / self.scale], 1)
        x = self.down(x)
        for i, conv in enumerate(self.convs):
            x = F.leaky_relu(conv(x) * self.gains[i] + x, 0.2)
        x = _rescale(self.up(x), self.scale)
        return x[:, :4] * self.scale, x[:, 4:5]


class Rife(nn.Module):
    """The frame halfway between two frames (IFNet 4.6). Sides are multiples of 32."""

    def __init__(self) -> None:
        super().__init__()
        sizes = ((7, 192, 8.0), (12, 128, 4.0), (12, 96, 2.0), (12, 64, 1.0))
        self.blocks = nn.ModuleList(_FlowBlock(*size) for size in sizes)

    def forward(self, frame0: Tensor, frame1: Tensor) -> Tensor:
        return self.between(frame0, frame1, torch.full_like(frame0[:, :1], 0.5), warp_by_flow)

    def between(
        self, frame0: Tensor, frame1: Tensor, time: Tensor, warp: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        flow, mask = self.blocks[0](torch.cat([frame0, frame1, time], 1), None)
        for block in self.blocks[1:]:
            warped = [warp(frame0, flow[:, :2]), warp(frame1, flow[:, 2:])]
            flow_step, mask_step = block(torch.cat([*warped, time, mask], 1), flow)
            flow, mask = flow + flow_step, mask + mask_step
        blend = mask.sigmoid()
        return warp(frame0, flow[:, :2]) * blend + warp(frame1, flow[:, 2:]) * (1 - blend)


class _SuperPoint(nn.Module):
    def __init__(self, keypoints: int) -> None:
        super().__init__()
        self.keypoints = keypoints
        layers: list[nn.Module] = []
        for c_in, c in ((1, 64), (64, 64), (64, 128), (128, 128)):
            layers += [_conv(c_in, c, 3, slope=0), _conv(c, c, 3, slope=0), nn.MaxPool2d(2)]
        self.encoder = nn.Sequential(*layers[:-1])
        self.detect = nn.Sequential(_conv(128, 256, 3, slope=0), nn.Conv2d(256, 65, 1))
        self.describe = nn.Sequential(_conv(128, 256, 3, slope=0), nn.Conv2d(256, 256, 1))

    @staticmethod
    def suppress(scores: Tensor) -> Tensor:
        def spread(x: Tensor) -> Tensor:
            return F.max_pool2d(x, 9, 1, 4)

        peak = scores == spread(scores)
        for _ in range(2):
            shadow = spread(peak.to(scores.dtype)) > 0
            rest = scores.masked_fill(shadow, 0)
            peak = peak | ((rest == spread(rest)) & ~shadow)
        return scores.masked_fill(~peak, 0)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        height, width = images.shape[2:]
        x = self.encoder(images)
        scores = self.suppress(F.pixel_shuffle(self.detect(x).softmax(1)[:, :64], 8))
        index = scores.flatten(1).topk(self.keypoints).indices
        points = torch.stack([index % width, index // width], -1)
        unit = torch.stack([points[..., 0] * 2 / width - 1, points[..., 1] * 2 / height - 1], -1)
        unit = unit.to(x.dtype)
        dense = F.normalize(self.describe(x), dim=1)
        sampled = F.grid_sample(dense, unit[:, None], align_corners=True)[:, :, 0]
        return points, unit, F.normalize(sampled, dim=1).transpose(1, 2)


def _other_image(x: Tensor) -> Tensor:
    return torch.cat([x[1:], x[:1]])


class _GlueLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(256, 768)
        self.qk, self.v, self.self_out, self.cross_out = (nn.Linear(256, 256) for _ in range(4))
        self.self_mlp, self.cross_mlp = (
            nn.Sequential(nn.Linear(512, 512), nn.LayerNorm(512), nn.GELU(), nn.Linear(512, 256))
            for _ in range(2)
        )

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def heads(t: Tensor) -> Tensor:
            return t.unflatten(-1, (4, 64)).transpose(1, 2)

        def rotate(t: Tensor) -> Tensor:
            even, odd = t.unflatten(-1, (32, 2)).unbind(-1)
            return t * cos + torch.stack([-odd, even], -1).flatten(-2) * sin

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)

        q, k, v = (heads(t) for t in self.qkv(x).chunk(3, -1))
        x = x + self.self_mlp(torch.cat([x, self.self_out(attend(rotate(q), rotate(k), v))], -1))
        qk, v = heads(self.qk(x)), heads(self.v(x))
        message = self.cross_out(attend(qk, _other_image(qk), _other_image(v)))
        return x + self.cross_mlp(torch.cat([x, message], -1))


class SuperPointLightGlue(nn.Module):
    """Two grey images in; keypoints, each one's partner (-1: none) and its score out."""

    def __init__(self, keypoints: int) -> None:
        super().__init__()
        self.extractor = _SuperPoint(keypoints)
        self.frequencies = nn.Linear(2, 32, bias=False)
        self.layers = nn.ModuleList(_GlueLayer() for _ in range(9))
        self.project, self.matchable = nn.Linear(256, 256), nn.Linear(256, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        points, unit, x = self.extractor(images)
        angle = self.frequencies(unit)
        angle = torch.stack([angle, angle], -1).flatten(-2)[:, None]
        cos, sin = angle.cos(), angle.sin()
        for layer in self.layers:
            x = layer(x, cos, sin)
        projected, certainty = self.project(x) / 4, F.logsigmoid(self.matchable(x))
        similarity = projected[0] @ projected[1].T
        scores = similarity.log_softmax(1) + similarity.log_softmax(0)
        scores = scores + certainty[0] + certainty[1].T
        best, partner = scores.max(1)
        mutual = scores.argmax(0)[partner] == torch.arange(partner.shape[0], device=x.device)
        return points, torch.where(mutual, partner, -1), best.exp()


class FasterRcnn(nn.Module):
    """ResNet-50 FPN with its proposals, RoiAlign and NMS: data-dependent shapes throughout."""

    def __init__(self) -> None:
        from torchvision.models.detection import fasterrcnn_resnet50_fpn

        super().__init__()
        self.net = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)
        for name, module in self.net.backbone.named_modules():
            if name.endswith("bn3"):  # untrained residual branches would overflow float16
                module.weight.data.fill_(0.2)
        self.net.roi_heads.box_predictor.cls_score.weight.data *= 20  # so that some boxes pass

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.autocast("cuda", torch.float16, enabled=image.is_cuda):
            found = self.net([image[0]])[0]
        return found["boxes"], found["labels"], found["scores"]


def vit384() -> nn.Module:
    import timm

    return timm.create_model("vit_base_patch16_384", pretrained=False)


def resnet50() -> nn.Module:
    import torchvision

    net = torchvision.models.resnet50()
    for name, module in net.named_modules():
        if name.endswith("bn3"):
            module.weight.data.fill_(0.2)
    return net
