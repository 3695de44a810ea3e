"""A detector's losses and its first weights, for training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from data_catalog.task_view import TaskView
from trainer.batches import Batches
from trainer.criterion import Criterion
from trainer.feeds import FeatureFeed
from trainer.model.faster_rcnn import TwoStageDetector
from trainer.model.outliner import Outliner
from trainer.naming import Namer
from trainer.networks import Network, build_detector
from trainer.outlining import fit_outliner
from trainer.pretrained import loading, model_file
from trainer.run_folder import RunFolder, RunRecord
from trainer.srs import SemanticRegionSelection
from trainer.two_stage_criterion import TwoStageCriterion
from trainer.weights import load_tensors


def build_criterion(record: RunRecord, views: Sequence[TaskView]) -> Criterion | TwoStageCriterion:
    settings, view = record.settings, views[0]
    torch.manual_seed(settings.seed)
    detector = build_detector(record)
    classes, nouns = torch.from_numpy(view.class_vectors), torch.from_numpy(view.noun_vectors)
    srs = SemanticRegionSelection(detector.width, classes, nouns, settings.unknowns)
    if isinstance(detector, TwoStageDetector):
        return TwoStageCriterion(detector, srs)
    if settings.method == "tgood":
        return Criterion(detector, srs, settings)
    rows = np.unique(np.concatenate([v.grounded.values[:, 5] for v in views])).astype(int)
    return Criterion(
        detector, Namer.of_nouns(detector.width, view.vocabulary, nouns, rows), settings
    )


def start_weights(
    detector: Network, record: RunRecord, batches: Batches, grounding: dict[str, Any] | None = None
) -> None:
    """Those of the earlier task's run, else a pretrained ResNet or an outliner.

    `grounding` is the catalog's fit for the task, whose outliner saves fitting one.
    """
    if earlier := record.settings.from_run:
        _inherit(detector, load_tensors(RunFolder(earlier).model_file)["detector"])
    elif isinstance(batches.feed, FeatureFeed):
        known, features = batches.view.boxes, batches.feed.features
        outliner = Outliner.restored(grounding) if grounding else fit_outliner(known, features)
        detector.get_submodule("backbone.outliner").load_state_dict(outliner.state_dict())
    elif record.backbone:
        with loading("ResNet", record.backbone.name):
            weights = load_file(model_file(record.backbone, "model.safetensors"))
            body = detector.get_submodule("backbone.body")
            body.load_state_dict({name: weights[name] for name in body.state_dict()})


def _inherit(detector: Network, earlier: dict[str, torch.Tensor]) -> None:
    """Layers with a row per class gain fresh rows, between the known classes and "unknown"."""
    weights = detector.state_dict()
    for name, old in earlier.items():
        if old.shape == weights[name].shape:
            weights[name] = old
            continue
        unknown_rows = 4 if "bbox_pred" in name else 1  # Faster R-CNN has a box for each class
        kept = len(old) - unknown_rows
        fresh = weights[name][kept : len(weights[name]) - unknown_rows]
        weights[name] = torch.cat([old[:kept], fresh, old[kept:]])
    detector.load_state_dict(weights)


def finished_weights(criterion: Criterion | TwoStageCriterion) -> dict[str, Any]:
    """All that detecting needs, so that a run folder stands alone."""
    criterion.cpu()
    weights: dict[str, Any] = {"detector": criterion.detector.state_dict()}
    if isinstance(criterion.text, Namer):
        weights |= {"namer": criterion.text.state_dict(), "names": criterion.text.names}
    return weights
