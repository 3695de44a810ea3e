"""OTM as research code has it: a loop over images, and within it over objects."""

import torch
from torch import Tensor
from torchvision.ops import box_iou, generalized_box_iou

from trainer.model.dynamic_head import StageOutput
from trainer.targets import Targets


def match(output: StageOutput, targets: Targets, candidates: int = 5) -> list[list[int]]:
    owners = []
    for image, (logits, boxes) in enumerate(zip(output.logits, output.boxes, strict=True)):
        real = targets.labels[image] >= 0
        objects, scale = targets.boxes[image][real], targets.sizes[image].repeat(2)
        chance = logits.sigmoid()[:, targets.labels[image][real]].T
        saying = -0.25 * (1 - chance) ** 2 * chance.log()
        denying = -0.75 * chance**2 * (1 - chance).log()
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        inside = ((centres > objects[:, None, :2]) & (centres < objects[:, None, 2:])).all(-1)
        cost = (
            2 * (saying - denying)
            + 5 * torch.cdist(objects / scale, boxes / scale, p=1)
            - 2 * generalized_box_iou(objects, boxes)
        )
        owners.append(assign(cost + 100 * ~inside, box_iou(objects, boxes), candidates))
    return owners


def assign(cost: Tensor, ious: Tensor, candidates: int) -> list[int]:
    """For each query, its object or -1. `cost` and `ious` are [G, Q]."""

    def settle(claims: list[tuple[int, int]]) -> None:
        for query in {query for _, query in claims}:
            owners[query] = min((o for o, q in claims if q == query), key=lambda o: costs[o][query])

    objects, owners, costs, claims = range(len(cost)), [-1] * cost.shape[1], cost.tolist(), []
    for number in objects:
        quota = max(1, int(ious[number].topk(min(candidates, len(owners))).values.sum()))
        claims += [(number, q) for q in cost[number].topk(quota, largest=False).indices.tolist()]
    settle(claims)
    while -1 in owners and (left_out := [o for o in objects if o not in owners]):
        free = [query for query, owner in enumerate(owners) if owner < 0]
        settle([(o, min(free, key=costs[o].__getitem__)) for o in left_out])
    return owners
