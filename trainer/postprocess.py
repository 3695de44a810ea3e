"""From every query's scores and boxes to each image's detections."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision import ops

from schemas.train_settings import DetectionSettings
from trainer.boxes import corner_scale
from trainer.model.detector import Candidates

# Suppression removes some candidates, so more are tried than are kept.
_CANDIDATES_PER_DETECTION = 6


class Found(NamedTuple):
    boxes: Tensor  # [M, 4] as fractions of the image
    scores: Tensor  # [M]
    labels: Tensor  # [M] int64; K means unknown
    queries: Tensor  # [M] int64, the query that each came from

    def take(self, rows: Tensor) -> "Found":
        return Found(*(column[rows] for column in self))


class Detected(NamedTuple):
    """One image's detections, with the words that explain each, where the method has them."""

    found: Found
    names: list[list[str]] | None = None
    attributes: list[list[str]] | None = None


def select_detections(
    candidates: Candidates, sizes: Tensor, settings: DetectionSettings
) -> list[Found]:
    """Per image, by falling score. Known and unknown have a budget each, within a joint one."""
    found = []
    parts = (part.cpu() for part in (*candidates[:4], corner_scale(sizes)))
    for scores, boxes, unknown_scores, unknown_boxes, scale in zip(*parts, strict=True):
        known = _best(scores, boxes / scale, settings.known, settings.nms)
        unknown = _best(unknown_scores, unknown_boxes / scale, settings.unknown, settings.nms)
        unknown = unknown._replace(labels=unknown.labels + scores.shape[1])
        both = Found(*(torch.cat(pair) for pair in zip(known, unknown, strict=True)))
        found.append(both.take(both.scores.argsort(descending=True)[: settings.total]))
    return found


def _best(scores: Tensor, boxes: Tensor, most: int, nms: float) -> Found:
    boxes = boxes.clamp(0, 1)
    scores = scores * (boxes[:, 2:] > boxes[:, :2]).all(-1, keepdim=True)
    top, pairs = scores.flatten().topk(min(most * _CANDIDATES_PER_DETECTION, scores.numel()))
    top, pairs = top[top > 0], pairs[top > 0]
    queries, labels = pairs // scores.shape[1], pairs % scores.shape[1]
    found = Found(boxes[queries], top, labels, queries)
    apart = found.boxes + 2 * labels[:, None]  # so that no class suppresses another
    return found.take(ops.nms(apart, top, nms)[:most])
