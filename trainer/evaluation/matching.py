"""PASCAL VOC's matching of detections to objects, for all classes and images at once."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trainer.evaluation.detections import Detections

IOU_THRESHOLD = 0.5
_PAIRS_AT_ONCE = 1 << 17  # small enough to stay in the cache
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Objects(NamedTuple):
    images: np.ndarray  # [M]
    classes: np.ndarray  # [M]; K is unknown
    corners: np.ndarray  # [4, M]
    weights: np.ndarray  # [M] how many positives each counts as; 0 for one to ignore
    crowd: np.ndarray  # [M] bool
    inclusive: float  # 1 where a side is max - min + 1


class Matches(NamedTuple):
    """Per detection, ranked by class and then by falling score."""

    rows: np.ndarray  # its row in the input
    bounds: np.ndarray  # [K + 2] where each class's detections start
    nearest: np.ndarray  # the object of its class that it overlaps most, above threshold; or -1
    hit: np.ndarray  # a true positive
    counted: np.ndarray  # a true or a false positive
    unknown: np.ndarray  # if its class is known, the same among the unknown objects


def match(detections: Detections, objects: Objects, known: int) -> Matches:
    solid = np.flatnonzero(~objects.crowd)
    nearest = _best_overlap(detections, detections.classes, objects, solid, known)
    as_unknown = np.where(detections.classes < known, known, known + 1)
    unknown = _best_overlap(detections, as_unknown, objects, solid, known)
    ignored = np.append(objects.weights == 0, False)[nearest]

    rows = _ranking(detections, known)
    nearest, ignored = nearest[rows], ignored[rows]
    claims = np.flatnonzero((nearest >= 0) & ~ignored)
    hit = np.zeros(len(rows), bool)
    hit[claims[np.unique(nearest[claims], return_index=True)[1]]] = True
    if objects.crowd.any():
        crowds = np.flatnonzero(objects.crowd)
        in_crowd = _best_overlap(detections, detections.classes, objects, crowds, known) >= 0
        ignored |= in_crowd[rows] & ~hit
    bounds = np.append(0, np.bincount(detections.classes, minlength=known + 1).cumsum())
    return Matches(rows, bounds, nearest, hit, ~ignored, unknown[rows])


def _ranking(detections: Detections, known: int) -> np.ndarray:
    """By class, then falling score. A hash of image and box breaks ties, so order is moot."""
    distinct, ranks = np.unique(-detections.scores, return_inverse=True)
    mixed = detections.images.astype(np.uint64)
    for coordinate in detections.corners:
        mixed ^= (coordinate + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
        mixed ^= mixed >> np.uint64(31)
        mixed *= _MIX
    bits = np.uint64(max(1, (known + 1) * len(distinct)).bit_length())
    groups = (detections.classes * len(distinct) + ranks).astype(np.uint64)
    return np.argsort(groups << (np.uint64(64) - bits) | mixed >> bits)


def _best_overlap(
    detections: Detections, classes: np.ndarray, objects: Objects, among: np.ndarray, known: int
) -> np.ndarray:
    """For each detection, the best-overlapping object of `classes` in its image, or -1."""
    best = np.full(len(classes), -1)
    if not len(among) or not len(classes):
        return best
    span = known + 2
    keys = objects.images[among].astype(np.int64) * span + objects.classes[among]
    among = among[np.argsort(keys, kind="stable")]
    wanted = detections.images * span + classes
    sizes = np.bincount(keys, minlength=wanted.max() + 1)
    counts = sizes[wanted]
    active = np.flatnonzero(counts)
    counts, firsts = counts[active], (sizes.cumsum() - sizes)[wanted[active]]
    ends = counts.cumsum()
    cuts = np.searchsorted(ends, np.arange(0, counts.sum(), _PAIRS_AT_ONCE), side="right")

    pad, crowd = objects.inclusive, objects.crowd[among]
    truth = objects.corners[:, among]
    for start, stop in pairwise([*np.unique(cuts), len(active)]):
        rows, repeats = active[start:stop], counts[start:stop]
        boxes = detections.corners.take(rows, axis=1)
        owner = np.repeat(np.arange(len(rows)), repeats)
        other = (firsts[start:stop] - repeats.cumsum() + repeats)[owner] + np.arange(len(owner))
        # To cover half of a detection, an object must hold its centre. Few pairs pass that.
        for axis in (0, 1):
            centre = ((boxes[axis] + boxes[axis + 2] + pad) / 2)[owner]
            inside = (truth[axis][other] <= centre) & (centre <= truth[axis + 2][other] + pad)
            kept = np.flatnonzero(inside)
            owner, other = owner[kept], other[kept]
        overlap = _overlap(boxes.take(owner, axis=1), truth.take(other, axis=1), crowd[other], pad)
        kept = np.flatnonzero(overlap > IOU_THRESHOLD)
        owner, other, overlap = owner[kept], other[kept], overlap[kept]
        highest = np.zeros(len(rows))
        np.maximum.at(highest, owner, overlap)
        winners = np.flatnonzero(overlap == highest[owner])
        # Of equal overlaps the first object wins, as with `argmax`.
        winners = winners[np.diff(owner[winners], prepend=-1) > 0]
        best[rows[owner[winners]]] = among[other[winners]]
    return best


def _overlap(boxes: np.ndarray, truth: np.ndarray, crowd: np.ndarray, pad: float) -> np.ndarray:
    """IoU, or for a crowd the share of the detection that lies in it."""
    sides = np.maximum(np.minimum(boxes[2:], truth[2:]) - np.maximum(boxes[:2], truth[:2]) + pad, 0)
    shared = sides[0] * sides[1]
    area, truth_area = ((b[2] - b[0] + pad) * (b[3] - b[1] + pad) for b in (boxes, truth))
    return shared / np.maximum(np.where(crowd, area, area + truth_area - shared), 1e-12)
