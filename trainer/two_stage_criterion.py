"""Faster R-CNN's losses, with SRS choosing among its 50 likeliest unmatched proposals."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.criterion import Losses
from trainer.model.faster_rcnn import TwoStageDetector, per_image
from trainer.srs import SemanticRegionSelection
from trainer.targets import Targets

_OFFERED = 50


class TwoStageCriterion(nn.Module):
    def __init__(self, detector: TwoStageDetector, text: SemanticRegionSelection) -> None:
        super().__init__()
        self.detector, self.text = detector, text

    def forward(
        self, inputs: Tensor, targets: Targets, label_unknowns: bool
    ) -> tuple[Losses, Losses]:
        heads, present = self.detector.heads, targets.labels >= 0
        objects = [boxes[real] for boxes, real in zip(targets.boxes, present, strict=True)]
        classes = [labels[real] + 1 for labels, real in zip(targets.labels, present, strict=True)]
        maps, proposals, losses = self.detector.propose(inputs, targets.sizes, objects)
        proposals = heads.add_gt_proposals(proposals, objects)
        owners, all_labels = heads.assign_targets_to_proposals(proposals, objects, classes)

        boxes, wanted, labels, offered = [], [], [], []
        for image, sampled in enumerate(heads.subsample(all_labels)):
            likeliest = (all_labels[image] == 0).nonzero()[:_OFFERED, 0]
            rows = torch.cat([sampled, likeliest]).unique()
            boxes.append(proposals[image][rows])
            wanted.append(targets.boxes[image, owners[image][rows]])
            labels.append(all_labels[image][rows])
            offered.append(torch.isin(rows, likeliest))
        features, logits, deltas = self.detector.describe(maps, boxes, inputs)

        with torch.autocast(inputs.device.type, enabled=False):
            label = torch.cat(labels)
            matched = per_image(label - 1, boxes, -1)
            # Proposals come by falling objectness, so their place stands for it.
            objectness = -torch.ones_like(matched, dtype=torch.float).cumsum(1)
            sums, unknown, statistics = self.text.teach(
                per_image(features, boxes), per_image(torch.cat(boxes), boxes), matched,
                objectness, targets, label_unknowns, per_image(torch.cat(offered), boxes),
            )  # fmt: skip
            positive = label > 0
            unknown = unknown[per_image(torch.ones_like(positive), boxes)]
            found = deltas.unflatten(1, (-1, 4))[positive, label[positive]]
            moves = torch.cat(heads.box_coder.encode(wanted, boxes))[positive]
            losses |= {
                "class": F.cross_entropy(logits, label.masked_fill(unknown, logits.shape[1] - 1)),
                "l1": F.smooth_l1_loss(found, moves, beta=1 / 9, reduction="sum") / len(label),
                "closeness": sums["closeness"] / positive.sum().clamp(min=1),
            }
        share = len(inputs) / targets.totals.images
        return {name: loss * share for name, loss in losses.items()}, statistics
