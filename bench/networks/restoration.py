"""Small networks from image to image, one for each way of reaching far across a picture."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _reflected(c_in: int, c_out: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.ReflectionPad2d(size // 2), nn.Conv2d(c_in, c_out, size, stride))


def _styled(c_in: int, c_out: int, size: int, stride: int = 1) -> nn.Sequential:
    norm = nn.InstanceNorm2d(c_out, affine=True)
    return nn.Sequential(_reflected(c_in, c_out, size, stride), norm, nn.ReLU())


class StyleTransfer(nn.Module):
    """Johnson, Alahi and Fei-Fei's, with reflect padding and 15 instance norms."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.Sequential(_styled(3, 32, 9), _styled(32, 64, 3, 2), _styled(64, 128, 3, 2))
        self.blocks = nn.ModuleList(
            nn.Sequential(_styled(128, 128, 3), _styled(128, 128, 3)[:2]) for _ in range(5)
        )
        self.up = nn.ModuleList([_styled(128, 64, 3), _styled(64, 32, 3)])
        self.last = _reflected(32, 3, 9)

    def forward(self, image: Tensor) -> Tensor:
        x = self.down(image)
        for block in self.blocks:
            x = x + block(x)
        for layer in self.up:
            x = layer(F.interpolate(x, scale_factor=2.0))
        return self.last(x)


def _twice(c_in: int, c_out: int) -> nn.Sequential:
    first, second = (nn.Conv2d(c, c_out, 3, padding=1) for c in (c_in, c_out))
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


class UNet(nn.Module):
    """Five levels. Sides are multiples of 16."""

    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256]
        self.first, self.last = _twice(3, 32), nn.Conv2d(32, 3, 1)
        self.down = nn.ModuleList(_twice(c, 2 * c) for c in widths)
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * c, c, 2, 2) for c in widths[::-1])
        self.up = nn.ModuleList(_twice(2 * c, c) for c in widths[::-1])

    def forward(self, image: Tensor) -> Tensor:
        levels = [self.first(image)]
        for layers in self.down:
            levels.append(layers(F.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for enlarge, layers in zip(self.enlarge, self.up, strict=True):
            x = layers(torch.cat([levels.pop(), enlarge(x)], 1))
        return self.last(x)


WINDOW = 8


def _partitioned(x: Tensor) -> Tensor:
    _, height, width, channels = x.shape
    cells = x.reshape(-1, height // WINDOW, WINDOW, width // WINDOW, WINDOW, channels)
    return cells.transpose(2, 3).reshape(-1, WINDOW * WINDOW, channels)


class _WindowBlock(nn.Module):
    def __init__(self, c: int, heads: int, shift: int) -> None:
        super().__init__()
        self.heads, self.shift = heads, shift
        self.norm, self.qkv, self.out = nn.LayerNorm(c), nn.Linear(c, 3 * c), nn.Linear(c, c)
        self.bias = nn.Parameter(torch.randn(heads, WINDOW * WINDOW, WINDOW * WINDOW))
        self.mlp = nn.Sequential(
            nn.LayerNorm(c), nn.Linear(c, 2 * c), nn.GELU(), nn.Linear(2 * c, c)
        )

    def mask(self, height: int, width: int) -> Tensor:
        """Keeps apart the pixels that only the roll has brought into one window."""
        rows, columns = (
            (torch.arange(size) >= size - self.shift).float() for size in (height, width)
        )
        regions = _partitioned((2 * rows[:, None] + columns)[None, :, :, None])
        return torch.where(regions == regions.transpose(1, 2), 0.0, -100.0)[:, None]

    def forward(self, tokens: Tensor, height: int, width: int) -> Tensor:
        c = self.out.in_features
        x = self.norm(tokens).reshape(-1, height, width, c)
        bias: Tensor = self.bias
        if self.shift:
            x = x.roll((-self.shift, -self.shift), (1, 2))
            bias = bias + self.mask(height, width)
        parts = self.qkv(_partitioned(x)).reshape(-1, WINDOW**2, 3, self.heads, c // self.heads)
        q, k, v = parts.permute(2, 0, 3, 1, 4)
        weights = (q @ k.transpose(2, 3) * (c // self.heads) ** -0.5 + bias).softmax(3)
        x = self.out((weights @ v).transpose(1, 2).flatten(2))
        x = x.reshape(-1, height // WINDOW, width // WINDOW, WINDOW, WINDOW, c).transpose(2, 3)
        x = x.reshape(-1, height, width, c)
        if self.shift:
            x = x.roll((self.shift, self.shift), (1, 2))
        tokens = tokens + x.flatten(1, 2)
        return tokens + self.mlp(tokens)


class ShiftedWindows(nn.Module):
    """One group of six blocks, as SwinIR has. Sides are multiples of 8."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 48, 3, padding=1), nn.Conv2d(48, 3, 3, padding=1)
        self.blocks = nn.ModuleList(_WindowBlock(48, 3, i % 2 * WINDOW // 2) for i in range(6))

    def forward(self, image: Tensor) -> Tensor:
        start = self.first(image)
        tokens = start.flatten(2).transpose(1, 2)
        for block in self.blocks:
            tokens = block(tokens, *image.shape[2:])
        return self.last(start + tokens.transpose(1, 2).reshape(start.shape))


def _mixed(c_in: int, c_out: int) -> nn.Sequential:
    depthwise = nn.Conv2d(c_out, c_out, 3, padding=1, groups=c_out)
    return nn.Sequential(nn.Conv2d(c_in, c_out, 1), depthwise)


class _ChannelBlock(nn.Module):
    def __init__(self, c: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList(nn.LayerNorm(c) for _ in range(2))
        self.qkv, self.out = _mixed(c, 3 * c), nn.Conv2d(c, c, 1)
        self.temperature = nn.Parameter(torch.rand(heads, 1, 1) + 1)
        self.expand, self.project = _mixed(c, 4 * c), nn.Conv2d(2 * c, c, 1)

    def normed(self, which: int, x: Tensor) -> Tensor:
        return self.norms[which](x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        batch, c, height, width = x.shape
        q, k, v = (
            part.reshape(batch, self.heads, c // self.heads, height * width)
            for part in self.qkv(self.normed(0, x)).chunk(3, 1)
        )
        scores = F.normalize(q, dim=3) @ F.normalize(k, dim=3).transpose(2, 3) * self.temperature
        x = x + self.out((scores.softmax(3) @ v).reshape(x.shape))
        gate, value = self.expand(self.normed(1, x)).chunk(2, 1)
        return x + self.project(F.gelu(gate) * value)


class ChannelAttention(nn.Module):
    """Four of Restormer's blocks, whose attention sums over all pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 48, 3, padding=1), nn.Conv2d(48, 3, 3, padding=1)
        self.blocks = nn.Sequential(*(_ChannelBlock(48, 2) for _ in range(4)))

    def forward(self, image: Tensor) -> Tensor:
        return image + self.last(self.blocks(self.first(image)))
