"""Box arithmetic. Boxes are fp32 (x1, y1, x2, y2) in the last dimension, and broadcast."""

import math

import torch
from torch import Tensor

_EPSILON = 1e-7
_MAX_LOG_GROWTH = math.log(100_000 / 16)


def iou(first: Tensor, second: Tensor) -> Tensor:
    shared, union = shared_and_union(first, second)
    return shared / union


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    shared, union = shared_and_union(first, second)
    hull = _area(first[..., :2].minimum(second[..., :2]), first[..., 2:].maximum(second[..., 2:]))
    return shared / union - (hull - union) / hull.clamp(min=_EPSILON)


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def contains(boxes: Tensor, points: Tensor) -> Tensor:
    x, y = points.unbind(-1)
    x1, y1, x2, y2 = boxes.unbind(-1)
    return (x > x1) & (x < x2) & (y > y1) & (y < y2)


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Keep [B, Q, 4] boxes inside images whose (width, height) are [B, 2]."""
    return boxes.clamp(min=0).minimum(corner_scale(sizes))


def corner_scale(sizes: Tensor) -> Tensor:
    """[B, 2] (width, height) -> [B, 1, 4], to divide or multiply boxes by."""
    return sizes.repeat(1, 2)[:, None]


def apply_deltas(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Move and scale boxes by (dx, dy, dw, dh), weighted (2, 2, 1, 1) as in Sparse R-CNN."""
    sides = boxes[..., 2:] - boxes[..., :2]
    centre = centres(boxes) + deltas[..., :2] / 2 * sides
    half = sides * deltas[..., 2:].clamp(max=_MAX_LOG_GROWTH).exp() / 2
    return torch.cat([centre - half, centre + half], dim=-1)


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height


def shared_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    # One coordinate at a time: broadcasting over a last dimension of 2 defeats vectorisation.
    ax1, ay1, ax2, ay2 = first.movedim(-1, 0).contiguous()
    bx1, by1, bx2, by2 = second.movedim(-1, 0).contiguous()
    width = (ax2.minimum(bx2) - ax1.maximum(bx1)).clamp(min=0)
    height = (ay2.minimum(by2) - ay1.maximum(by1)).clamp(min=0)
    shared = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared
    return shared, union.clamp(min=_EPSILON)
