"""Fitting the `lite` regions: boxes from known classes, and a map into CLIP's space."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from data_catalog.cached_features import Features
from data_catalog.task_view import Ragged, TaskView
from schemas.progress import progress
from schemas.train_settings import TrainSettings
from trainer.batches import Batches
from trainer.criterion import Criterion
from trainer.feeds import FeatureFeed
from trainer.learner import Learner
from trainer.model.detector import QueryDetector
from trainer.outlining import fit_outliner
from trainer.ranks import Ranks
from trainer.regions.lite import LiteRegions

_RIDGE = 0.3


def train_boxes(
    detector: QueryDetector, known: Ragged, features: Features, steps: int, device: str
) -> None:
    """The `lite` detector, with every known class as one."""
    detector.get_submodule("backbone.outliner").load_state_dict(
        fit_outliner(known, features).state_dict()
    )
    settings, ranks = (
        TrainSettings(catalog=Path(), out=Path(), method="tgood"),
        Ranks(device, alone=True),
    )
    no_rows, nothing = np.zeros(len(features) + 1, int), np.empty((0, 6), np.float32)
    view = TaskView(
        ["object"], nothing, [], nothing, pa.table({}), known,
        labels=Ragged(np.zeros(len(known.values), int), known.offsets),
        nouns=Ragged(no_rows[:0], no_rows), grounded=Ragged(nothing, no_rows),
    )  # fmt: skip
    detector.to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    learner = Learner(Criterion(detector, None, settings), settings, ranks)
    batches = Batches(view, FeatureFeed(features), settings, None)
    with progress("region boxes", steps, "steps") as bar:
        for step in range(steps):
            learner.step(batches.load(step, ranks), step, steps, fresh=True)
            bar.update()


@torch.no_grad()
def fit_map(
    model: LiteRegions, features: Features, crops: int, clip: Callable[[int, Tensor], Tensor]
) -> None:
    """Ridge regression from pooled features to `clip(image, boxes)`, on regions of every kind.

    The regions are drawn by objectness, with no label, so unknown objects are among them.
    """
    each = -(-crops // len(features))
    pooled, wanted = [], []
    with progress("region crops", len(features), "photos") as bar:
        for image, regions in enumerate(model.regions([], features)):
            count = min(each, len(regions.boxes))
            boxes = regions.boxes[torch.multinomial(regions.unknown_prior + 1e-6, count)]
            patches = torch.from_numpy(features.take([image])).to(model.centre)
            pooled.append(model.pool(patches, boxes.to(patches.device)))
            wanted.append(clip(image, boxes).to(patches.device))
            bar.update()
    inputs, targets = torch.cat(pooled), torch.cat(wanted)
    model.centre.copy_(inputs.mean(0))
    inputs = inputs - model.centre
    damped = inputs.T @ inputs + _RIDGE * torch.eye(inputs.shape[1], device=inputs.device)
    model.to_text.copy_(torch.linalg.solve(damped, inputs.T @ targets))
