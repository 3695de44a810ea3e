"""The partial transport solver beside POT's, at the size of RWD's Aerial set."""

from pathlib import Path

import numpy as np
import ot
import torch
import torch.nn.functional as F

from benchmarks.timing import Report, Timing, require, timed
from trainer.attributes.transport import partial_transport

EXEMPLARS, ATTRIBUTES, ALPHA, EPSILON, ITERATIONS = 1000, 1229, 1.5, 0.05, 200


def run(_: Path | None) -> Report:
    """Both are timed for the same number of iterations, in fp64, with no early stop.

    POT has not converged by then, so the plan is checked against a far longer run of it.
    """
    torch.manual_seed(0)
    cost = 1 - F.normalize(torch.randn(EXEMPLARS, 32)) @ F.normalize(torch.randn(ATTRIBUTES, 32)).T
    cost = cost.double()
    peer, _ = timed(lambda: pot_plan(cost.numpy(), ALPHA, EPSILON, ITERATIONS), 3)
    ours, found = timed(lambda: partial_transport(cost, ALPHA, EPSILON, ITERATIONS, 0).plan, 3)
    expected = pot_plan(cost.numpy(), ALPHA, EPSILON, 20 * ITERATIONS)
    difference = float(np.abs(found.numpy() - expected).sum())
    require(difference < 1e-5, f"the plans differ by {difference} in all")
    return Report({"transport": Timing(peer, ours)}, {"summed_difference": difference})


def pot_plan(cost: np.ndarray, alpha: float, epsilon: float, iterations: int) -> np.ndarray:
    rows, columns = cost.shape
    sources, targets = np.full(rows, 1 / rows), np.full(columns, alpha / columns)
    mass = min(sources.sum(), targets.sum())
    return ot.partial.entropic_partial_wasserstein(
        sources, targets, cost, epsilon, m=mass, numItermax=iterations, stopThr=0
    )
