"""FOMO (Zohar et al., 2023): select attributes by sparse weights, adapt them, then refine them."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from schemas.attribute_settings import AttributeSettings
from trainer.attributes.fit_pass import Chosen

_SELECT_STEPS, _ADAPT_STEPS, _ADAPT_RATE, _SPARSITY = 500, 1000, 1e-3, 0.01


def fit_fomo(
    exemplars: Tensor, labels: Tensor, pool: Tensor, settings: AttributeSettings
) -> Chosen:
    wanted, rate = F.one_hot(labels).float(), settings.fomo_rate
    cosines, classes = exemplars @ pool.T, wanted.shape[1]

    def selection_loss(weights: Tensor) -> Tensor:
        weights.data.clamp_(0, 1)
        fit = F.binary_cross_entropy_with_logits(cosines @ weights, wanted)
        return fit + _SPARSITY * weights.abs().sum()

    steps = _SELECT_STEPS * settings.fomo_epochs
    scores = _minimise(selection_loss, torch.rand(len(pool), classes), steps, rate)
    most = min(settings.per_class * classes, scores.numel())
    picked = torch.zeros(scores.numel()).index_fill(0, scores.flatten().topk(most).indices, 1)
    picked = picked.view_as(scores).scatter(0, scores.argmax(0)[None], 1)  # no class goes without
    rows = picked.any(1).nonzero()[:, 0]
    weights = picked[rows] / picked.sum(0)

    means = class_means(exemplars, labels)
    vectors = _minimise(
        lambda a: F.mse_loss(weights.T @ a, means), pool[rows], _ADAPT_STEPS, _ADAPT_RATE
    )

    def refinement_loss(vectors: Tensor) -> Tensor:
        logits = exemplars @ F.normalize(vectors).T @ weights
        return F.binary_cross_entropy_with_logits(logits, wanted)

    vectors = _minimise(refinement_loss, vectors, settings.fomo_epochs, rate)
    return Chosen(rows, F.normalize(vectors), weights, torch.ones(len(rows)))


def class_means(exemplars: Tensor, labels: Tensor) -> Tensor:
    """[K, T] unit vectors."""
    return F.normalize(F.one_hot(labels).to(exemplars).T @ exemplars)


def _minimise(loss: Callable[[Tensor], Tensor], start: Tensor, steps: int, rate: float) -> Tensor:
    value = start.clone().requires_grad_()
    optimiser = torch.optim.AdamW([value], rate, fused=True)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(value).backward()
        optimiser.step()
    return value.detach()
