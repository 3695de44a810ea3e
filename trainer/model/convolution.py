"""Convolutions over channels-last maps."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LARGE_MAP = 3000  # cells


def convolve(
    maps: Tensor, layer: nn.Conv2d, weight: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """`layer(maps)`, or the same with another `weight` and `bias`."""
    if weight is None:
        weight, bias = layer.weight, layer.bias
    if not _is_quicker_planar(maps, weight):
        return F.conv2d(maps, weight, bias, layer.stride, layer.padding)
    planar = F.conv2d(maps.contiguous(), weight.contiguous(), bias, layer.stride, layer.padding)
    return planar.contiguous(memory_format=torch.channels_last)


def _is_quicker_planar(maps: Tensor, weight: Tensor) -> bool:
    """With AVX2, a 3x3 gradient over a large map takes twice as long in channels-last."""
    return (
        torch.is_grad_enabled()
        and weight.requires_grad
        and weight.shape[-1] > 1
        and maps.is_cpu
        and maps.shape[2] * maps.shape[3] >= _LARGE_MAP
        and torch.backends.cpu.get_cpu_capability() == "AVX2"
    )
