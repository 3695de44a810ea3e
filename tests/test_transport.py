"""The partial transport solver and PASS's curriculum."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.transport import pot_plan
from schemas.attribute_settings import AttributeSettings
from trainer.attributes.fit_fomo import fit_fomo
from trainer.attributes.fit_pass import class_logits, fit_pass
from trainer.attributes.transport import partial_transport


def costs(seed, rows, columns):
    torch.manual_seed(seed)
    first, second = (F.normalize(torch.randn(n, 8, dtype=torch.double)) for n in (rows, columns))
    return 1 - first @ second.T


@settings(max_examples=15)
@given(st.integers(0, 2**31), st.integers(2, 30), st.integers(2, 40), st.floats(1.2, 6))
def test_equals_pot_and_holds_its_invariants(seed, rows, columns, alpha):
    cost = costs(seed, rows, columns)
    plan, relevance, _ = partial_transport(cost, alpha, 0.1, iterations=2000, tolerance=1e-10)
    assert abs(plan.numpy() - pot_plan(cost.numpy(), alpha, 0.1, 2000)).max() < 1e-5
    assert plan.sum(1).tolist() == pytest.approx([1 / rows] * rows)
    assert (plan.sum(0) <= alpha / columns + 1e-7).all()
    assert 0 <= relevance.min() <= relevance.max() <= 1
    assert relevance.sum().item() == pytest.approx(columns / alpha, rel=1e-5)


def test_alpha_1_uses_every_attribute():
    relevance = partial_transport(costs(0, 20, 30), 1, 0.1, iterations=2000).relevance
    assert relevance.tolist() == pytest.approx([1] * 30, abs=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_small_epsilon_stays_finite(dtype):
    cost = costs(0, 50, 80)
    cost[:, :20], cost[0] = 2, 2  # far from everything
    plan, relevance, _ = partial_transport(cost.to(dtype), 1.2, 0.005, iterations=20_000)
    assert plan.isfinite().all()
    assert plan.sum(1).tolist() == pytest.approx([1 / 50] * 50, rel=1e-4)
    assert relevance.sum().item() == pytest.approx(80 / 1.2, rel=1e-2)


def planted():
    """Three classes. The first 30 attributes lie near one of them, and 90 point anywhere."""
    torch.manual_seed(0)
    centres, labels = F.normalize(torch.randn(3, 64)), torch.arange(60) % 3
    useful = centres[torch.arange(30) % 3] + 0.15 * torch.randn(30, 64)
    pool = F.normalize(torch.cat([useful, torch.randn(90, 64)]))
    return F.normalize(centres[labels] + 0.1 * torch.randn(60, 64)), labels, pool


@pytest.mark.parametrize(
    ("changes", "useful"), [({}, 30), ({"curriculum": False}, 20), ({"transport_weight": 0}, 15)]
)
def test_the_curriculum_keeps_the_useful_attributes(changes, useful):
    """Chance would keep 7 or 8."""
    exemplars, labels, pool = planted()
    chosen = fit_pass(exemplars, labels, pool, AttributeSettings(per_class=10, **changes))
    assert (len(chosen.rows), (chosen.rows < 30).sum() >= useful) == (30, True)
    assert class_logits(exemplars @ chosen.vectors.T, chosen).argmax(1).tolist() == labels.tolist()


def test_without_selection_the_pool_stays_whole():
    chosen = fit_pass(*planted(), AttributeSettings(select=False, steps=50))
    assert (len(chosen.rows), chosen.relevance.min() > 0.95) == (120, True)


def test_fomo_gives_each_class_attributes_that_add_up_to_its_mean():
    exemplars, labels, pool = planted()
    chosen = fit_fomo(exemplars, labels, pool, AttributeSettings(per_class=10, fomo_epochs=1))
    assert (chosen.weights > 0).sum() in range(30, 34)
    assert chosen.weights.sum(0).tolist() == pytest.approx([1, 1, 1])
    assert (exemplars @ chosen.vectors.T @ chosen.weights).argmax(1).tolist() == labels.tolist()
