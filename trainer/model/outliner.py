"""Boxes of any object, from how alike a patch is to those around it.

It never sees what a patch shows, so what it learns from known classes carries over to unknown
ones. Each patch proposes a box at every scale: with one box a patch, a cup in a hand would
always lose to the person.
"""

from functools import cache
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SCALES = (1.2, 2.4, 4.8, 9.6, 19.2)  # typical sides, in patches
OFFSETS = (-13, -10, -7, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 7, 10, 13)
TRACE_WIDTH = 128
_OUTSIDE = -0.3  # the likeness of a place beyond the image's edge


class Outlines(NamedTuple):
    boxes: Tensor  # [..., S, 4] in patches
    logits: Tensor  # [..., S] objectness
    traces: Tensor  # [..., TRACE_WIDTH] the last hidden layer


class Outliner(nn.Module):
    mean: Tensor
    whitening: Tensor
    scales: Tensor

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_width))
        self.register_buffer("whitening", torch.eye(feature_width))
        self.register_buffer("scales", torch.tensor(SCALES)[:, None], persistent=False)
        self.trace = nn.Sequential(
            nn.Linear(len(OFFSETS) ** 2, 256),
            nn.ReLU(inplace=True),
            nn.Linear(256, TRACE_WIDTH),
            nn.ReLU(inplace=True),
        )
        self.describe = nn.Linear(TRACE_WIDTH, len(SCALES) * 5)

    @classmethod
    def restored(cls, tensors: dict[str, Tensor]) -> Self:
        """From a fit that holds its weights, among others."""
        outliner = cls(len(tensors["mean"]))
        outliner.load_state_dict({name: tensors[name] for name in outliner.state_dict()})
        return outliner.requires_grad_(False)

    def whiten(self, patches: Tensor) -> Tensor:
        """[B, H, W, C] features -> [B, N, C] unit vectors, in which rare directions count too."""
        units = F.linear(patches.flatten(1, 2), self.whitening.T, -self.mean @ self.whitening)
        return units.div_(units.norm(dim=-1, keepdim=True).clamp(min=1e-6))

    def forward(self, units: Tensor) -> Outlines:
        """Outlines [B, N, ...] of every patch of a square grid, from its top left corner."""
        # On a CPU, one image's cosines stay in the cache, and a batch's do not.
        groups = units.split(len(units) if units.is_cuda else 1)
        around = self.from_windows(torch.cat([windows(group) for group in groups]))
        centres = patch_centres(units.shape[1], units.device).repeat(1, 2)[:, None]
        return around._replace(boxes=around.boxes + centres)

    def from_windows(self, likeness: Tensor) -> Outlines:
        """Boxes are relative to each window's centre."""
        traces = self.trace(likeness)
        raw = self.describe(traces).float().unflatten(-1, (len(SCALES), 5))
        centre, half = raw[..., :2] * self.scales / 2, raw[..., 2:4].exp() * self.scales / 2
        return Outlines(torch.cat([centre - half, centre + half], -1), raw[..., 4] - 2, traces)


def windows(units: Tensor, patches: Tensor | slice = slice(None)) -> Tensor:
    """[B, N, C] -> [B, patches, len(OFFSETS) ** 2], the doubled cosines with the neighbours."""
    places, inside = (part[patches] for part in _neighbours(units.shape[1], units.device))
    cosines = units[:, patches] @ units.mT
    likeness = cosines.gather(2, places.expand(len(units), -1, -1))
    return likeness.masked_fill_(~inside, _OUTSIDE).mul_(2)


def patch_centres(patches: int, device: torch.device | None = None) -> Tensor:
    """[N, 2] (x, y), in patches."""
    steps = torch.arange(round(patches**0.5), device=device) + 0.5
    return torch.cartesian_prod(steps, steps).flip(-1)


@cache
@torch.inference_mode(False)
def _neighbours(patches: int, device: torch.device) -> tuple[Tensor, Tensor]:
    side, offsets = round(patches**0.5), torch.tensor(OFFSETS)
    rows_and_columns = patch_centres(patches).long().flip(-1)
    ys, xs = (rows_and_columns[:, None] + torch.cartesian_prod(offsets, offsets)).unbind(-1)
    inside = (ys >= 0) & (ys < side) & (xs >= 0) & (xs < side)
    return ((ys * side + xs) * inside).to(device), inside.to(device)
