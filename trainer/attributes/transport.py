"""Entropic partial optimal transport: every exemplar is placed, on at most a share of attributes.

The potentials are kept as logs, so a small epsilon cannot underflow. Between two updates in logs,
the plan itself is the kernel of some plain scaling rounds, which cost a product and no `exp`.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_SCALING_ROUNDS = 20
_LARGEST_LOG = 50.0


class Transport(NamedTuple):
    plan: Tensor  # [M, N]; rows sum to 1/M, and columns to at most alpha/N
    relevance: Tensor  # [N] from 0 to 1: how much of its capacity each attribute uses
    potentials: Tensor  # [N], to start the next solution from


@torch.no_grad()
def partial_transport(
    cost: Tensor,
    alpha: float,
    epsilon: float,
    iterations: int = 200,
    tolerance: float = 1e-6,
    start: Tensor | None = None,
) -> Transport:
    """`tolerance` bounds the total mass by which the rows miss their sums."""
    rows, columns = cost.shape
    log_kernel, capacity = cost.double() / -epsilon, alpha / columns
    log_w = log_kernel.new_zeros(columns) if start is None else start
    for _ in range(math.ceil(iterations / _SCALING_ROUNDS)):
        plan = (log_kernel + log_w).softmax(1) / rows
        ceiling, w = (-log_w).clamp(max=_LARGEST_LOG).exp(), torch.ones_like(log_w)
        u = plan.new_ones(rows)
        for _ in range(_SCALING_ROUNDS):
            w = (capacity / (u @ plan)).minimum(ceiling)
            u, before = 1 / (rows * (plan @ w)), u
        log_w = log_w + w.log()
        if (before / u - 1).abs().mean() < tolerance:
            break
    plan = plan.mul_(u[:, None]).mul_(w)
    relevance = (plan.sum(0) / capacity).clamp(max=1)
    return Transport(plan.to(cost.dtype), relevance.to(cost.dtype), log_w)
