"""The optimisers and their schedule."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from schemas.train_settings import ScheduleSettings, steps_of

_OUTPUT_LAYERS = ("probe", "objectness", "distances", "classify", "regress", "verdict")
_DROPS = (210 / 270, 250 / 270)  # FQR-CNN's, as shares of the run
_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Jordan et al.'s coefficients, for five rounds


class Muon(torch.optim.Optimizer):
    """Momentum with each update made orthogonal, scaled to the size of an AdamW step.

    torch's own takes no convolutions and computes in bf16, which most CPUs only emulate.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"]
                momentum.mul_(_MOMENTUM).add_(weight.grad)
                update = _orthogonalise(weight.grad.add(momentum, alpha=_MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(
                    update.reshape(weight.shape), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5
                )


def _orthogonalise(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def build_optimisers(trained: nn.Module, schedule: ScheduleSettings) -> list[torch.optim.Optimizer]:
    """Muon takes the detector's hidden layers, if it is on, and AdamW all else."""
    hidden, decayed, plain = [], [], []
    for name, weight in trained.named_parameters():
        if not weight.requires_grad:
            continue
        output = any(part in name for part in _OUTPUT_LAYERS)
        if weight.dim() < 2:
            plain.append(weight)
        elif schedule.muon_rate and name.startswith("detector") and not output:
            hidden.append(weight)
        else:
            decayed.append(weight)
    groups: list[dict] = [{"params": decayed}, {"params": plain, "weight_decay": 0.0}]
    decay = schedule.weight_decay
    adamw = torch.optim.AdamW(groups, schedule.learning_rate, weight_decay=decay, fused=True)
    optimisers: list[torch.optim.Optimizer] = [adamw]
    if hidden:
        optimisers.append(Muon(hidden, schedule.muon_rate, decay))
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["peak_lr"] = group["lr"]
    return optimisers


def set_learning_rates(
    optimisers: list[torch.optim.Optimizer], step: int, steps: int, schedule: ScheduleSettings
) -> None:
    share = min(1, 0.01 + 0.99 * step / max(1, steps_of(schedule.warmup, steps)))
    if schedule.decay == "cosine":
        share *= (1 + math.cos(math.pi * step / steps)) / 2
    else:
        share *= 0.1 ** sum(step >= drop * steps for drop in _DROPS)
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = group["peak_lr"] * share
