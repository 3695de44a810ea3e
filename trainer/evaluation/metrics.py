"""From matches to scores."""

from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import numpy as np

from schemas.class_names import UNKNOWN
from schemas.evaluate_settings import ApRule, Protocol
from trainer.evaluation.detections import Detections
from trainer.evaluation.ground_truth import GroundTruth
from trainer.evaluation.matching import Matches, Objects, match
from trainer.evaluation.protocols import detections_under, objects_under, once_per_image
from trainer.evaluation.scores import ClassScores, Recall, Scores

_WI_RECALL = 0.8
_FEW_BOXES = 10
_SIZES, _SIZE_LIMITS = ("small", "medium", "large"), (32**2, 96**2)  # COCO's bands


class Curve(NamedTuple):
    """Recall and precision after each true positive. Precision only falls in between."""

    recall: np.ndarray
    precision: np.ndarray

    @property
    def envelope(self) -> np.ndarray:
        return np.maximum.accumulate(self.precision[::-1])[::-1]


class Evaluation(NamedTuple):
    """Scores, with the working that a report draws."""

    scores: Scores
    truth: GroundTruth
    detections: Detections
    objects: Objects
    matches: Matches
    curves: list[Curve]  # the known classes, then unknown


def score(
    truth: GroundTruth, given: Detections, task: int, protocol: Protocol, rule: ApRule
) -> Evaluation:
    known = truth.split.known(task)
    labels = [entry.label for entry in known]
    given = once_per_image(given, truth)
    objects = objects_under(protocol, truth, labels)
    detections = detections_under(protocol, given, truth)
    matches = match(detections, objects, len(known))
    positives = np.bincount(objects.classes, objects.weights, len(known) + 1).astype(int).tolist()

    classes, curves, mistaken, ranked = [], [], 0, 0
    for number, label in enumerate([*labels, UNKNOWN]):
        part = slice(*matches.bounds[number : number + 2])
        hits, tried = np.flatnonzero(matches.hit[part]), matches.counted[part].cumsum()
        found, total = np.arange(1, len(hits) + 1), positives[number]
        on_unknown = matches.unknown[part] >= 0
        curves.append(Curve(found / max(total, 1), found / tried[hits]))
        # PROB scores a known class with no object as 0, which lowers its mAP.
        defined = total or (protocol == "paper" and label != UNKNOWN)
        classes.append(
            ClassScores(
                label=label,
                objects=total,
                detections=len(tried),
                ap=100 * average_precision(curves[-1], rule) if defined else None,
                recall=_percent(len(hits), total),
                precision=_percent(len(hits), max(1, tried.max(initial=0))) if total else None,
                a_ose=int(on_unknown.sum()),
            )
        )
        if len(tried) and label != UNKNOWN:
            rank = np.abs(matches.hit[part].cumsum() / max(total, 1) - _WI_RECALL).argmin()
            mistaken += int(on_unknown[: rank + 1].sum())
            ranked += int(tried[rank])

    *per_class, unknown = classes
    by_task = [(entry.task, row.ap) for entry, row in zip(known, per_class, strict=True)]
    found_objects = np.zeros(len(objects.classes), bool)
    found_objects[matches.nearest[matches.hit]] = True
    hidden = np.flatnonzero(objects.classes == len(known))
    names = truth.boxes["label"].take(hidden).combine_chunks().dictionary_encode()
    sizes = np.digitize((truth.corners[2:] - truth.corners[:2]).prod(0)[hidden], _SIZE_LIMITS)
    recalls = (found_objects[hidden], objects.weights[hidden])
    by_class = _recall_by(names.indices.to_numpy(), names.dictionary.to_pylist(), *recalls)
    repeats = truth.images["repeats"].to_numpy()
    copies = repeats if protocol == "paper" else np.ones_like(repeats)
    scores = Scores(
        task=task,
        protocol=protocol,
        ap_rule=rule,
        split=truth.split.name,
        snapshot=truth.snapshot,
        subset=truth.subset,
        images=len(truth.images),
        repeated_entries=int((repeats - 1).sum()),
        max_detections=int(np.bincount(given.images, minlength=1).max()),
        map=mean(ap for _, ap in by_task),
        map_previous=mean(ap for added, ap in by_task if added < task),
        map_current=mean(ap for added, ap in by_task if added == task),
        unknown_recall=unknown.recall,
        unknown_recall_at_10=_percent(_found_by_few(detections, matches, copies), unknown.objects),
        unknown_ap=unknown.ap,
        unknown_precision=unknown.precision,
        a_ose=sum(row.a_ose for row in per_class),
        wilderness_impact=mistaken / max(ranked, 1),
        classes=classes,
        unknown_by_class=dict(sorted(by_class.items(), key=lambda r: (-r[1].objects, r[0]))),
        unknown_by_size=_recall_by(sizes, _SIZES, *recalls),
    )
    return Evaluation(scores, truth, detections, objects, matches, curves)


def average_precision(curve: Curve, rule: ApRule) -> float:
    if rule == "area":
        return float(np.diff(curve.recall, prepend=0) @ curve.envelope)
    # In floating point 3 * 0.1 > 0.3, so that recall misses its own threshold, as in PROB.
    reached = np.searchsorted(curve.recall, np.arange(11) * 0.1)
    return float(np.append(curve.envelope, 0)[reached].mean())


def mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


def _percent(part: int, whole: int) -> float | None:
    return float(100 * part / whole) if whole else None


def _recall_by(
    groups: np.ndarray, names: Iterable[str], found: np.ndarray, weights: np.ndarray
) -> dict[str, Recall]:
    names = list(names)
    totals, hits = (
        np.bincount(groups, w, len(names)).astype(int).tolist() for w in (weights, found)
    )
    rows = zip(names, totals, hits, strict=True)
    return {name: Recall(total, _percent(count, total)) for name, total, count in rows}


def _found_by_few(detections: Detections, matches: Matches, copies: np.ndarray) -> int:
    """Unknown objects found by the best few unknown boxes of their image."""
    part = slice(matches.bounds[-2], None)
    images = detections.images[matches.rows[part]]
    # Sorting one combined number is far quicker than a stable argsort.
    images, order = np.divmod(
        np.sort(images * len(images) + np.arange(len(images))), len(images) or 1
    )
    counts = np.bincount(images)
    rank = np.arange(len(images)) - (counts.cumsum() - counts)[images]
    return int(matches.hit[part][order[rank < _FEW_BOXES * copies[images]]].sum())
