"""PASS: attributes are chosen by partial transport from the exemplars, and tuned as they are."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from schemas.attribute_settings import AttributeSettings
from trainer.attributes.transport import partial_transport


class Chosen(NamedTuple):
    rows: Tensor  # [N'] places in the pool
    vectors: Tensor  # [N', T] tuned, at unit length
    weights: Tensor  # [N', K] from attributes to classes
    relevance: Tensor  # [N'] from 0 to 1


def fit_pass(
    exemplars: Tensor, labels: Tensor, pool: Tensor, settings: AttributeSettings
) -> Chosen:
    """`exemplars` [M, T] and `pool` [N, T] are unit vectors."""
    classes = int(labels.max()) + 1
    wanted = settings.kept(len(pool), classes)
    rounds = settings.rounds if settings.curriculum else 1
    alpha = (len(pool) / wanted) ** (1 / rounds)
    sizes = [round(len(pool) / alpha**done) for done in range(1, rounds + 1)]
    weights = torch.randn(len(pool), classes).to(pool) / len(pool) ** 0.5
    chosen = Chosen(torch.arange(len(pool)), pool, weights, torch.ones(len(pool)))
    for size in [*sizes, wanted]:  # after the last cut comes one more phase, with none
        chosen = _tune(chosen, exemplars, labels, alpha, settings.steps // (rounds + 1), settings)
        best = _ranking(chosen, exemplars)[:size].sort().values
        chosen = Chosen(*(part[best] for part in chosen))
    return chosen


def class_logits(cosines: Tensor, chosen: Chosen) -> Tensor:
    """[..., N'] -> [..., K], the slides' step (c)."""
    return (cosines * chosen.relevance) @ chosen.weights


def _tune(
    chosen: Chosen,
    exemplars: Tensor,
    labels: Tensor,
    alpha: float,
    steps: int,
    settings: AttributeSettings,
) -> Chosen:
    vectors, weights = (part.clone().requires_grad_() for part in (chosen.vectors, chosen.weights))
    optimiser = torch.optim.AdamW([vectors, weights], settings.learning_rate, weight_decay=1e-4)
    potentials = None
    for _ in range(steps):
        cosines = exemplars @ F.normalize(vectors).T
        # The plan barely moves between steps, so a few iterations from the last one keep up.
        plan, relevance, potentials = partial_transport(
            1 - cosines,
            alpha,
            settings.epsilon,
            200 if potentials is None else 20,
            start=potentials,
        )
        # At alpha 1 every attribute is full, which the solver is slow to reach.
        chosen = chosen._replace(weights=weights, relevance=relevance.clamp(min=float(alpha == 1)))
        loss = F.cross_entropy(class_logits(cosines, chosen), labels)
        loss = loss + settings.transport_weight * (plan * (1 - cosines)).sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return chosen._replace(vectors=F.normalize(vectors.detach()), weights=weights.detach())


def _ranking(chosen: Chosen, exemplars: Tensor) -> Tensor:
    """By relevance. Many attributes are full, at exactly 1; the nearer of those come first."""
    nearness = (exemplars @ chosen.vectors.T).amax(0)
    return (chosen.relevance + 1e-3 * nearness).argsort(descending=True, stable=True)
