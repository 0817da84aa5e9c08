"""Widely deployed networks, from timm, torchvision and transformers if they have them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def settled(net: nn.Module, *shapes: tuple[int, ...]) -> nn.Module:
    """Gives an untrained net a trained one's scale: live residual branches, measured norms."""
    for name, value in net.named_parameters():
        if value.dim() == 1 and not name.endswith("bias") and value.abs().max() < 1e-3:
            value.data.fill_(0.2)
    norms = [m for m in net.eval().modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    if norms:
        for norm in norms:
            norm.train().momentum = 1.0
        with torch.no_grad():
            net(*(torch.rand(max(2, min(shape[0], 4)), *shape[1:]) for shape in shapes))
        for norm in norms:
            norm.running_var.clamp_(min=0.1 * float(norm.running_var.mean()) + 1e-3)
    return net.eval()


class Pick(nn.Module):
    """A library's model, with only the tensors that `pick` takes from its result."""

    def __init__(self, net: nn.Module, pick: Callable[[Any], Any]) -> None:
        super().__init__()
        self.net, self.pick = net, pick

    def forward(self, *images: Tensor) -> Tensor | tuple[Tensor, ...]:
        return self.pick(self.net(*images))


def from_timm(name: str) -> nn.Module:
    import timm

    return timm.create_model(name, pretrained=False)


def from_transformers(model: str, *outputs: str, **settings: object) -> nn.Module:
    import transformers

    kind = getattr(transformers, model)
    return Pick(
        kind(kind.config_class(**settings)), lambda result: tuple(result[key] for key in outputs)
    )


def from_torchvision(name: str, pick: Callable[[Any], Any], **settings: object) -> nn.Module:
    import torchvision

    return Pick(torchvision.models.get_model(name, weights=None, **settings), pick)


def _unit(c_in: int, c_out: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(c_in, c_out, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(c_out), nn.SiLU())


class _Split(nn.Module):
    """Half of the channels pass through a chain of 3x3 pairs, and every link is kept."""

    def __init__(self, c_in: int, c_out: int, links: int, residual: bool) -> None:
        super().__init__()
        half = c_out // 2
        self.entry, self.merge, self.residual = (
            _unit(c_in, c_out),
            _unit((2 + links) * half, c_out),
            residual,
        )
        self.chain = nn.ModuleList(
            nn.Sequential(_unit(half, half, 3), _unit(half, half, 3)) for _ in range(links)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.entry(x).chunk(2, 1))
        for link in self.chain:
            parts.append(link(parts[-1]) + parts[-1] if self.residual else link(parts[-1]))
        return self.merge(torch.cat(parts, 1))


class Yolo8n(nn.Module):
    """The layout of the smallest YOLOv8, with its box distributions decoded to distances."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _unit(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_unit(c // 2, c, 3, 2), _Split(c, c, links, True))
            for c, links in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.widen = _unit(256, 128), _unit(512, 256)
        self.rising = nn.ModuleList([_Split(384, 128, 1, False), _Split(192, 64, 1, False)])
        self.shrink = nn.ModuleList(_unit(c, c, 3, 2) for c in (64, 128))
        self.falling = nn.ModuleList([_Split(192, 128, 1, False), _Split(384, 256, 1, False)])
        self.heads = nn.ModuleList(
            nn.ModuleList(
                nn.Sequential(_unit(c, n, 3), _unit(n, n, 3), nn.Conv2d(n, n, 1)) for n in (64, 80)
            )
            for c in (64, 128, 256)
        )

    def forward(self, image: Tensor) -> Tensor:
        maps = [self.stem(image)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pooled = [self.narrow(maps[4])]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        up = [self.widen(torch.cat(pooled, 1))]
        for block, skip in zip(self.rising, (maps[3], maps[2]), strict=True):
            up.append(block(torch.cat([F.interpolate(up[-1], scale_factor=2.0), skip], 1)))
        levels = [up[2]]
        for shrink, block, skip in zip(self.shrink, self.falling, (up[1], up[0]), strict=True):
            levels.append(block(torch.cat([shrink(levels[-1]), skip], 1)))
        cells = [
            torch.cat([part(x) for part in head], 1).flatten(2)
            for head, x in zip(self.heads, levels, strict=True)
        ]
        bins, classes = torch.cat(cells, 2).split([64, 80], 1)
        steps = torch.arange(16, device=image.device, dtype=image.dtype)[:, None]
        return torch.cat(
            [(bins.unflatten(1, (4, 16)).softmax(2) * steps).sum(2), classes.sigmoid()], 1
        )


class _Dense(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(64 + 32 * i, 32 if i < 4 else 64, 3, padding=1) for i in range(5)
        )

    def forward(self, x: Tensor) -> Tensor:
        grown = [x]
        for conv in self.convs[:4]:
            grown.append(F.leaky_relu(conv(torch.cat(grown, 1)), 0.2))
        return x + 0.2 * self.convs[4](torch.cat(grown, 1))


class Esrgan(nn.Module):
    """Four times larger, through 23 groups of three densely connected blocks."""

    def __init__(self) -> None:
        super().__init__()
        self.groups = nn.ModuleList(nn.Sequential(_Dense(), _Dense(), _Dense()) for _ in range(23))
        self.first, self.last = nn.Conv2d(3, 64, 3, padding=1), nn.Conv2d(64, 3, 3, padding=1)
        self.tail = nn.ModuleList(nn.Conv2d(64, 64, 3, padding=1) for _ in range(4))

    def forward(self, image: Tensor) -> Tensor:
        x = start = self.first(image)
        for group in self.groups:
            x = x + 0.2 * group(x)
        x = start + self.tail[0](x)
        for conv in self.tail[1:3]:
            x = F.leaky_relu(conv(F.interpolate(x, scale_factor=2.0)), 0.2)
        return self.last(F.leaky_relu(self.tail[3](x), 0.2))


def _normed(c_in: int, c_out: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, c_in), nn.SiLU(), nn.Conv2d(c_in, c_out, 3, padding=1))


class _Residual(nn.Module):
    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(_normed(c_in, c_out), _normed(c_out, c_out))
        self.skip = nn.Identity() if c_in == c_out else nn.Conv2d(c_in, c_out, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.branch(x)


class LatentDecoder(nn.Module):
    """The decoder of a latent diffusion model: group norms, and one attention head of 512."""

    def __init__(self) -> None:
        super().__init__()
        self.entry = nn.Sequential(nn.Conv2d(4, 512, 3, padding=1), _Residual(512, 512))
        self.norm, self.qkv, self.out = (
            nn.GroupNorm(32, 512),
            nn.Linear(512, 1536),
            nn.Linear(512, 512),
        )
        rest: list[nn.Module] = [_Residual(512, 512)]
        for c_in, c in ((512, 512), (512, 512), (512, 256), (256, 128)):
            rest += [_Residual(c_in, c), _Residual(c, c), _Residual(c, c)]
            rest += (
                [nn.Upsample(scale_factor=2.0), nn.Conv2d(c, c, 3, padding=1)] if c > 128 else []
            )
        self.rest = nn.Sequential(*rest, _normed(128, 3))

    def forward(self, latent: Tensor) -> Tensor:
        x = self.entry(latent)
        attended = F.scaled_dot_product_attention(
            *self.qkv(self.norm(x).flatten(2).mT)[:, None].chunk(3, -1)
        )
        return self.rest(x + self.out(attended[:, 0]).mT.reshape(x.shape))
