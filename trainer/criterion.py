"""FQR-CNN's losses, with unknowns from SRS or from grounded boxes.

Nothing here reads a value back from the device, except the matchers.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from schemas.train_settings import TrainSettings
from trainer import boxes as box_maths
from trainer import matching
from trainer.dense_proposals import dense_losses, outline_losses, probe_loss
from trainer.model.detector import Predictions, QueryDetector
from trainer.model.dynamic_head import StageOutput
from trainer.model.query_network import Cells
from trainer.naming import Namer
from trainer.srs import SemanticRegionSelection
from trainer.targets import Targets, of_owners

Losses = dict[str, Tensor]


class Criterion(nn.Module):
    def __init__(
        self,
        detector: QueryDetector,
        text: SemanticRegionSelection | Namer | None,
        settings: TrainSettings,
    ) -> None:
        super().__init__()
        self.detector, self.text, self.matcher = detector, text, settings.matcher
        self.has_outline_queries = settings.model.outlines > 0
        self.dense = settings.model.proposals == "dense"
        # The number of matches is not known ahead of the step, so its usual value stands in.
        otm = self.matcher.kind == "otm"
        self.queries_per_object = max(1, self.matcher.candidates / 2) if otm else 1

    def forward(
        self, inputs: Tensor, targets: Targets, label_unknowns: bool
    ) -> tuple[Losses, Losses]:
        """Weighted losses, whose sum is to be minimised, and [B] statistics to log."""
        predictions = self.detector(inputs, targets.sizes)
        with torch.autocast(inputs.device.type, enabled=False):
            return self._judge(predictions, targets, label_unknowns)

    def _judge(
        self, predictions: Predictions, targets: Targets, label_unknowns: bool
    ) -> tuple[Losses, Losses]:
        cells, last = predictions.cells, predictions.stages[-1]
        # Outline queries propose the unknowns. With `model.outlines=0` the cells must do so.
        taught = targets.known() if self.has_outline_queries else targets
        losses = (dense_losses if self.dense else _one_to_one_losses)(cells, taught)
        if cells.class_logits is not None:
            losses["probe"] = probe_loss(cells, cells.class_logits, targets)
        if cells.outlines:
            losses |= outline_losses(cells.outlines, targets)

        owners = [
            matching.match_queries(s, targets.known(), self.matcher) for s in predictions.stages
        ]
        sums, unknown, statistics = Losses(), torch.zeros_like(owners[-1]).bool(), Losses()
        if isinstance(self.text, Namer):
            owners = [matching.with_grounded(o, predictions.queries, targets) for o in owners]
            names = of_owners(targets.names, owners[-1], -1)
            weights = of_owners(targets.weights, owners[-1], 0)
            sums = {"naming": self.text.loss(last.features, names, weights)}
        elif self.text:
            sums, unknown, statistics = self.text.teach(
                last.features, last.boxes, targets.labels_of(owners[-1]),
                predictions.queries.logits, targets, label_unknowns,
            )  # fmt: skip
        for output, owner in zip(predictions.stages, owners, strict=True):
            for name, loss in _stage_losses(output, owner, unknown, targets).items():
                sums[name] = sums.get(name, 0) + loss
        count = targets.totals.objects * self.queries_per_object
        return losses | {name: total / count for name, total in sums.items()}, statistics


def _one_to_one_losses(cells: Cells, targets: Targets) -> Losses:
    owners = matching.match_cells(cells, targets)
    matched, count = owners >= 0, targets.totals.objects
    weights = of_owners(targets.weights, owners, 0)
    giou = box_maths.generalised_iou(cells.boxes, targets.boxes_of(owners))
    return {
        "objectness": (_focal(cells.logits, matched) * (weights + ~matched)).sum() / count,
        "proposal_giou": matching.GIOU_WEIGHT * ((1 - giou) * weights).sum() / count,
    }


def _stage_losses(output: StageOutput, owners: Tensor, unknown: Tensor, targets: Targets) -> Losses:
    """Sums. SRS's unknowns get the class loss alone: they have no box to learn."""
    matched, weights = owners >= 0, of_owners(targets.weights, owners, 0)
    labels = targets.labels_of(owners).masked_fill(unknown & ~matched, targets.unknown_label)
    wanted = labels[..., None] == torch.arange(output.logits.shape[-1], device=owners.device)
    boxes, scale = targets.boxes_of(owners), box_maths.corner_scale(targets.sizes)
    l1 = F.l1_loss(output.boxes / scale, boxes / scale, reduction="none").sum(-1)
    giou = box_maths.generalised_iou(output.boxes, boxes)
    # A grounded box may be no object at all, but it is surely none of the known ones.
    focal = _focal(output.logits, wanted) * torch.where(wanted, (weights + ~matched)[..., None], 1)
    return {
        "class": matching.CLASS_WEIGHT * focal.sum(),
        "l1": matching.L1_WEIGHT * (l1 * weights).sum(),
        "giou": matching.GIOU_WEIGHT * ((1 - giou) * weights).sum(),
    }


def _focal(logits: Tensor, wanted: Tensor) -> Tensor:
    return sigmoid_focal_loss(logits, wanted.float(), matching.FOCAL_ALPHA, matching.FOCAL_GAMMA)
