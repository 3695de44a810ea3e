"""Label assignment: one-to-one (Hungarian) and TGOOD's one-to-many, OTM (section 3.2.2).

Every matcher returns [B, Q] int64: the object that each query answers for, or -1.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from schemas.train_settings import MatcherSettings
from trainer import boxes as box_maths
from trainer.model.dynamic_head import StageOutput
from trainer.model.query_network import Cells, Queries
from trainer.targets import Targets

FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2.0
CLASS_WEIGHT, L1_WEIGHT, GIOU_WEIGHT = 2.0, 5.0, 2.0
_GROUNDED_OVERLAP = 0.45
_OFF_CENTRE_COST, _BARRED = 100.0, 1e9


@torch.no_grad()
def match_cells(cells: Cells, targets: Targets) -> Tensor:
    """The query network's matching: maximise p^0.2 * IoU^0.8 over cells inside the object."""
    objects = targets.boxes[:, :, None]
    # The fifth power is taken apart so that only one fractional power runs on [B, G, N].
    overlap = box_maths.iou(objects, cells.boxes[:, None]).square().square()
    quality = (overlap * cells.logits.sigmoid()[:, None]).pow(0.2)
    cost = torch.where(box_maths.contains(objects, cells.centres), -quality, 1.0)
    return one_to_one(cost, targets.labels >= 0)


@torch.no_grad()
def match_queries(output: StageOutput, targets: Targets, settings: MatcherSettings) -> Tensor:
    objects, boxes = targets.boxes[:, :, None], output.boxes[:, None]
    scale = box_maths.corner_scale(targets.sizes)
    cost = (
        CLASS_WEIGHT * _class_cost(output.logits, targets.labels)
        + L1_WEIGHT * torch.cdist(targets.boxes / scale, output.boxes / scale, p=1)
        - GIOU_WEIGHT * box_maths.generalised_iou(objects, boxes)
    )
    present = targets.labels >= 0
    if settings.kind == "one-to-one":
        return one_to_one(cost, present)
    cost += _OFF_CENTRE_COST * ~box_maths.contains(objects, box_maths.centres(boxes))
    return one_to_many(cost, box_maths.iou(objects, boxes), present, settings.candidates)


@torch.no_grad()
def with_grounded(owners: Tensor, queries: Queries, targets: Targets) -> Tensor:
    """Give each free query the grounded box that it overlaps, if any.

    Grounded boxes are often wrong, so they take no query from a known object, and are forced on
    none that is far from them.
    """
    overlap = box_maths.iou(targets.boxes[:, :, None], queries.boxes[:, None])
    if queries.promise is not None:  # the other queries keep to the known
        overlap[..., : -queries.promise.shape[1]] = 0
    best, objects = (overlap * (targets.labels >= 0)[..., None]).max(1)
    grounded = targets.labels.gather(1, objects) == targets.unknown_label
    return torch.where((owners < 0) & grounded & (best > _GROUNDED_OVERLAP), objects, owners)


def one_to_one(cost: Tensor, present: Tensor) -> Tensor:
    """`cost` is [B, G, Q] and `present` [B, G].

    No object can be pushed past its G cheapest queries, so only those go to the solver.
    """
    images, objects, queries = cost.shape
    # A diverged model must reach the loop's own check, not fail inside the solver.
    best = cost.nan_to_num().clamp(-_BARRED, _BARRED).topk(min(objects, queries), largest=False)
    shortlists = best.indices.masked_fill(~present[..., None], -1)
    costs, shortlists = torch.stack([best.values.double(), shortlists.double()]).cpu().numpy()
    owners = torch.full((images, queries), -1, pin_memory=cost.is_cuda)
    for image in range(images):
        rows = np.flatnonzero(shortlists[image, :, 0] >= 0)
        columns, places = np.unique(shortlists[image, rows].astype(int), return_inverse=True)
        dense = np.full((len(rows), len(columns)), 2 * _BARRED)
        np.put_along_axis(dense, places, costs[image, rows], axis=1)
        winners, won = linear_sum_assignment(dense)
        owners[image, columns[won]] = torch.from_numpy(rows[winners])
    return owners.to(cost.device, non_blocking=True)


def one_to_many(cost: Tensor, ious: Tensor, present: Tensor, candidates: int) -> Tensor:
    """Each object claims its k cheapest queries, where k sums its best `candidates` IoUs.

    A contested query goes to the cheaper object. An object left with none then claims the
    cheapest free query, by the same rule, until each has one or none is free.
    """
    candidates = min(candidates, cost.shape[2])
    quota = ious.topk(candidates).values.sum(-1, keepdim=True).floor().clamp(min=1)
    wanted = (torch.arange(candidates, device=cost.device) < quota) & present[..., None]
    cost = cost.nan_to_num()
    owners = _settle(cost, cost.topk(candidates, largest=False).indices, wanted)
    objects = torch.arange(cost.shape[1], device=cost.device)[:, None]
    while True:
        free = owners < 0
        left_out = present & ~(owners[:, None] == objects).any(-1) & free.any(-1, keepdim=True)
        if not left_out.any():
            return owners
        cheapest = cost.masked_fill(~free[:, None], torch.inf).argmin(-1, keepdim=True)
        owners = torch.where(free, _settle(cost, cheapest, left_out[..., None]), owners)


def _settle(cost: Tensor, queries: Tensor, wanted: Tensor) -> Tensor:
    """Objects claim `queries` [B, G, k] where `wanted`; the cheapest claim wins each query."""
    claims = torch.zeros_like(cost, dtype=torch.bool).scatter_(2, queries, wanted)
    lowest, owners = cost.masked_fill(~claims, torch.inf).min(1)
    return owners.masked_fill(lowest == torch.inf, -1)


def _class_cost(logits: Tensor, labels: Tensor) -> Tensor:
    """[B, G, Q]: the focal loss of saying each object's class, less that of denying it."""
    chosen = logits.mT.take_along_dim(labels.clamp(min=0)[..., None], dim=1)
    probability = chosen.sigmoid()
    saying = FOCAL_ALPHA * (1 - probability) ** FOCAL_GAMMA * F.softplus(-chosen)
    denying = (1 - FOCAL_ALPHA) * probability**FOCAL_GAMMA * F.softplus(chosen)
    return saying - denying
