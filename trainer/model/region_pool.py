"""RoIAlign (aligned, sampling ratio 2) over a pyramid, as one weighted gather.

torchvision's operator needs a call and a device sync per level, and its CPU backward pass is
serial. Here every bin is a bag of 16 rows of one table that holds all levels of all images.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.model.pyramid import Level

_SAMPLES = 2


def pool_regions(levels: list[Level], boxes: Tensor, size: int) -> Tensor:
    """[B, Q, 4] boxes in input pixels -> [B, Q, size, size, D] features."""
    table = torch.cat([level.features.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)
    images, cells, channels = table.shape
    layout, start = [], 0
    for level in levels:
        height, width = level.features.shape[-2:]
        layout.append((start, width, height, level.stride))
        start += width * height
    chosen = torch.tensor(layout).to(boxes.device, non_blocking=True)[_level_of(boxes, levels)]
    starts, widths, heights, strides = chosen.unbind(-1)  # each [B, Q]
    starts = starts + torch.arange(images, device=boxes.device)[:, None] * cells

    x1, y1, x2, y2 = (boxes / strides[..., None]).unbind(-1)
    columns, column_weights = _taps(x1, x2, widths, size)
    rows, row_weights = _taps(y1, y2, heights, size)
    rows = rows * widths[..., None, None] + starts[..., None, None]
    indices = rows[:, :, :, None, :, None] + columns[:, :, None, :, None, :]
    weights = row_weights[:, :, :, None, :, None] * column_weights[:, :, None, :, None, :]
    bag = (2 * _SAMPLES) ** 2
    indices, weights, table = (
        indices.reshape(-1, bag),
        weights.reshape(-1, bag),
        table.flatten(0, 1),
    )
    if torch.compiler.is_exporting():  # ONNX would loop over the bags
        pooled = weights[:, None] @ table[indices]
    else:
        pooled = F.embedding_bag(indices, table.float(), per_sample_weights=weights, mode="sum")
    return pooled.view(*boxes.shape[:2], size, size, channels)


def _level_of(boxes: Tensor, levels: list[Level]) -> Tensor:
    """FPN's rule: a box of 224 pixels is read at stride 16."""
    side = (boxes[..., 2:] - boxes[..., :2]).prod(-1).clamp(min=1).sqrt()
    depth = torch.log2(side / 224 * 16 / levels[0].stride + 1e-8).floor()
    return depth.nan_to_num().clamp(0, len(levels) - 1).long()


def _taps(low: Tensor, high: Tensor, extent: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells each bin reads and their weights: both [B, Q, size, 4]."""
    steps = (torch.arange(size * _SAMPLES, device=low.device) + 0.5) / (size * _SAMPLES)
    points = (low[..., None] + (high - low)[..., None] * steps - 0.5).nan_to_num()
    last = extent[..., None] - 1
    inside = (points >= -1) & (points <= last + 1)
    points = points.clamp(min=0).minimum(last)
    before = points.long()
    fraction = points - before
    cells = torch.stack([before, (before + 1).minimum(last)], dim=-1)
    weights = torch.stack([1 - fraction, fraction], dim=-1) * inside[..., None] / _SAMPLES
    shape = (*low.shape, size, 2 * _SAMPLES)
    return cells.view(shape), weights.view(shape)
