"""Teaching the query network from every cell near an object's centre.

FQR-CNN teaches one cell per object, which takes tens of epochs to converge. `lite` has minutes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainer import boxes as box_maths
from trainer.matching import GIOU_WEIGHT
from trainer.model.pyramid import OutlineProposals
from trainer.model.query_network import Cells
from trainer.targets import Targets

_SPREAD = 0.25  # of the Gaussian around a centre, as a share of the object's side
_FAINTEST = 0.2
_SMALLEST_SIDE = 1.5  # in cells, so that a tiny object still reaches one
_SAME_OBJECT = 0.4  # IoU
_OUTLINE_WEIGHT, _FOR = 5.0, 0.05  # an object's pull, beside that of all the background
_PROBE_WEIGHT = 0.5
_WEIGHT_PER_OBJECT = 3  # about what its cells' weights sum to


def dense_losses(cells: Cells, targets: Targets) -> dict[str, Tensor]:
    owners, heat, weights = _assign(cells, targets)
    total, boxes = _WEIGHT_PER_OBJECT * targets.totals.objects, targets.boxes_of(owners)
    # Objectness predicts how good the cell's box is, so that it can rank boxes.
    quality = box_maths.iou(cells.boxes.detach(), boxes) * heat.sqrt()
    focal = F.binary_cross_entropy_with_logits(cells.logits, quality, reduction="none")
    focal = focal * (cells.logits.sigmoid() - quality).square()
    emphasis = torch.where(owners >= 0, (3 * weights / heat.clamp(min=1e-6)).clamp(max=1), 1.0)
    giou = box_maths.generalised_iou(cells.boxes, boxes)
    return {
        "objectness": (focal * emphasis).sum() / total,
        "proposal_giou": GIOU_WEIGHT * ((1 - giou) * weights).sum() / total,
    }


def outline_losses(outlines: OutlineProposals, targets: Targets) -> dict[str, Tensor]:
    """Teach which outlines are known objects and, if any are grounded, which are novel ones."""
    overlap = box_maths.iou(targets.boxes[:, :, None], outlines.boxes[:, None])  # [B, G, N]
    overlap = overlap * (overlap > _SAME_OBJECT)
    # An object has one say, however many outlines fit it.
    say = overlap * (targets.weights / overlap.sum(-1).clamp(min=1e-6))[..., None]
    known, totals = (targets.labels < targets.unknown_label)[..., None], targets.totals

    def loss(logits: Tensor, for_it: Tensor, total: float) -> Tensor:
        against = (F.softplus(logits) * (for_it == 0)).mean(1).sum() / totals.images
        return _OUTLINE_WEIGHT * (against + _FOR * (F.softplus(-logits) * for_it).sum() / total)

    losses = {"outline_known": loss(outlines.known, (say * known).sum(1), totals.objects)}
    if totals.confidence is not None:
        losses["outline_novel"] = loss(outlines.novel, (say * ~known).sum(1), totals.confidence)
    return losses


def probe_loss(cells: Cells, class_logits: Tensor, targets: Targets) -> Tensor:
    """Cross-entropy of the backbone's class guess. Grounded boxes teach it "none of these"."""
    owners, _, weights = _assign(cells, targets)
    labels = targets.labels_of(owners).flatten()
    losses = F.cross_entropy(class_logits.flatten(0, 1), labels, ignore_index=-1, reduction="none")
    total = _WEIGHT_PER_OBJECT * targets.totals.objects
    return _PROBE_WEIGHT * (losses * weights.flatten()).sum() / total


@torch.no_grad()
def _assign(cells: Cells, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
    """Per cell [B, N]: its object or -1, its closeness to that centre, and its weight."""
    sides = (targets.boxes[..., 2:] - targets.boxes[..., :2]).clamp(
        min=_SMALLEST_SIDE * cells.stride
    )
    centres, spreads = box_maths.centres(targets.boxes), sides * _SPREAD
    x, y = ((cells.centres[:, i] - centres[..., i, None]) / spreads[..., i, None] for i in (0, 1))
    distances = (x.square() + y.square()) / 2  # [B, G, N]
    heat = (distances.amin(-1, keepdim=True) - distances).clamp(min=-20).exp()
    heat = heat * ((heat > _FAINTEST) & (targets.labels >= 0)[..., None])
    # A large object has many cells; the square root keeps it from drowning the small ones.
    share = targets.weights[..., None] / heat.sum(-1, keepdim=True).clamp(min=1).sqrt()
    weights, owners = (heat * share).max(1)
    return owners.masked_fill(weights == 0, -1), heat.gather(1, owners[:, None])[:, 0], weights
