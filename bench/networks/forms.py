"""The awkward forms in which users have RIFE and LightGlue. They are for checking, not timing."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from networks.core import Rife, SuperPointLightGlue, warp_by_flow


class Rife11(Rife):
    """Two RGB frames, the time step, x and y grids in [-1, 1], then 2/(W-1) and 2/(H-1)."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        def warp(image: Tensor, flow: Tensor) -> Tensor:
            grid = (x[:, 7:9] + flow * x[:, 9:11]).permute(0, 2, 3, 1)
            return F.grid_sample(image, grid, padding_mode="border", align_corners=True)

        return self.between(x[:, :3], x[:, 3:6], x[:, 6:7], warp)


class Rife7(Rife):
    """Two RGB frames and the time step, at any size: the graph pads and crops."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        height, width = x.shape[2:]
        x = F.pad(x, (0, (32 - width % 32) % 32, 0, (32 - height % 32) % 32))
        return self.between(x[:, :3], x[:, 3:6], x[:, 6:7], warp_by_flow)[:, :, :height, :width]


class RifeFar(Rife):
    """Motion of about 500 rows, which no fixed halo covers."""

    def __init__(self) -> None:
        super().__init__()
        bias = self.blocks[0].up[0].bias.data
        bias[4:8] += 500 / 8
        bias[12:16] -= 500 / 8


class LightGlueEndToEnd(nn.Module):
    """Two grey images of different sizes; keypoint and match counts depend on the pixels.

    A black image has no keypoint, and one with a single lit pixel has one.
    """

    def __init__(self) -> None:
        super().__init__()
        self.net = SuperPointLightGlue(1024)

    def extract(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        point = self.net.extractor
        x = point.encoder(image)
        scores = point.suppress(F.pixel_shuffle(point.detect(x).softmax(1)[:, :64], 8) * image)[
            0, 0
        ]
        found = (scores > 0.0005).nonzero()
        k = torch.minimum(torch._shape_as_tensor(found)[0], torch.tensor(point.keypoints))
        points = found[scores[found[:, 0], found[:, 1]].topk(k).indices].flip(1)[None]
        unit = points * 2 / torch._shape_as_tensor(image)[2:].flip(0) - 1
        sampled = F.grid_sample(point.describe(x), unit[:, None], align_corners=True)[:, :, 0]
        return points, unit, F.normalize(sampled, dim=1).transpose(1, 2)

    def forward(self, image0: Tensor, image1: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        (points0, _, x0), (points1, _, x1) = self.extract(image0), self.extract(image1)
        for layer in self.net.layers[:3]:
            q0, q1, v0, v1 = layer.qk(x0), layer.qk(x1), layer.v(x0), layer.v(x1)
            attend = F.scaled_dot_product_attention
            x0, x1 = (
                x0 + layer.cross_out(attend(q0, q1, v1)),
                x1 + layer.cross_out(attend(q1, q0, v0)),
            )
        distance = (x0[0] ** 2).sum(1)[:, None] + (x1[0] ** 2).sum(1) - 2 * x0[0] @ x1[0].T
        # The last row and column mean no match.
        scores = F.pad(-100 * distance, (0, 1, 0, 1), value=-50.0)
        scores = scores.log_softmax(0) + scores.log_softmax(1)
        best, partner = scores[:-1].max(1)
        own = torch.arange(partner.shape[0])
        kept = ((scores.argmax(0)[partner] == own) & (partner < x1.shape[1])).nonzero()[:, 0]
        return points0, points1, torch.stack([kept, partner[kept]], 1), best[kept].exp()
