"""The scoring rules as a plain loop over detections, in the manner of the VOC devkit.

It is the benchmark's peer and the tests' independent answer, so it shares no code with owod.
Detections with equal scores are taken in the order given.
"""

from collections import defaultdict
from typing import Any

import numpy as np

Row = dict[str, Any]


def naive_scores(
    images: list[Row],
    boxes: list[Row],
    detections: list[Row],
    known: list[str],
    paper: bool,
    rule: str,
) -> Row:
    """`images` and `boxes` are rows of those views; `detections` are rows of a detections file."""
    about = {image["image_id"]: image for image in images}
    copies = {name: image["repeats"] if paper else 1 for name, image in about.items()}
    pad = 1 if paper else 0
    truth, crowds, positives = defaultdict(list), defaultdict(list), defaultdict(int)
    for box in boxes:
        name, label = box["image_id"], box["label"] if box["label"] in known else "unknown"
        corners = [box[key] for key in ("x1", "y1", "x2", "y2")]
        if paper:
            far = about[name]["layout"] != "voc"
            corners = [int(v + shift) for v, shift in zip(corners, (1, 1, far, far), strict=True)]
        if box["crowd"] and not paper:
            crowds[name, label].append(corners)
        else:
            truth[name, label].append([*corners, box["difficult"]])
            positives[label] += copies[name] * (not box["difficult"])
    arrays = {key: np.array(rows, float) for key, rows in truth.items()}

    by_class = defaultdict(list)
    for row in detections:
        x, y, w, h = row["bbox"]
        score, corners = row["score"], [x, y, x + w, y + h]
        if paper:
            score = float(f"{score:.3f}")
            corners = [float(f"{value:.1f}") for value in (x + 1, y + 1, x + w, y + h)]
        by_class[row["label"]] += [(score, row["image_id"], corners)] * copies[row["image_id"]]

    aps, recall, a_ose, mistaken, ranked = {}, None, 0, 0, 0
    for label in [*known, "unknown"]:
        rows = sorted(by_class[label], key=lambda row: -row[0])
        taken, marks = set(), np.zeros((len(rows), 3))  # true, false, on an unknown
        for rank, (_, name, corners) in enumerate(rows):
            best, overlap = _best(arrays.get((name, label)), corners, pad)
            if overlap > 0.5 and arrays[name, label][best, 4]:
                pass
            elif overlap > 0.5 and (name, best) not in taken:
                taken.add((name, best))
                marks[rank, 0] = 1
            elif not any(_share_inside(corners, crowd) > 0.5 for crowd in crowds[name, label]):
                marks[rank, 1] = 1
            if label != "unknown":
                marks[rank, 2] = _best(arrays.get((name, "unknown")), corners, pad)[1] > 0.5
        true, false, on_unknown = marks.cumsum(0).T
        recalls = true / max(positives[label], 1)
        if positives[label] or (paper and label != "unknown"):
            aps[label] = 100 * _ap(recalls, true / np.maximum(true + false, 1e-12), rule)
        if label == "unknown":
            recall = 100 * len(taken) / positives[label] if positives[label] else None
        elif rows:
            at = min(range(len(rows)), key=lambda i: abs(recalls[i] - 0.8))
            a_ose += int(on_unknown[-1])
            mistaken, ranked = mistaken + on_unknown[at], ranked + true[at] + false[at]
    known_aps = [aps[label] for label in known if label in aps]
    return {
        "map": sum(known_aps) / len(known_aps) if known_aps else None,
        "unknown_recall": recall,
        "unknown_ap": aps.get("unknown"),
        "a_ose": a_ose,
        "wilderness_impact": mistaken / ranked if ranked else 0,
    }


def _best(truth: np.ndarray | None, box: list[float], pad: int) -> tuple[int, float]:
    if truth is None:
        return -1, 0
    width = np.maximum(np.minimum(truth[:, 2], box[2]) - np.maximum(truth[:, 0], box[0]) + pad, 0)
    height = np.maximum(np.minimum(truth[:, 3], box[3]) - np.maximum(truth[:, 1], box[1]) + pad, 0)
    areas = (truth[:, 2] - truth[:, 0] + pad) * (truth[:, 3] - truth[:, 1] + pad)
    union = (box[2] - box[0] + pad) * (box[3] - box[1] + pad) + areas - width * height
    overlaps = width * height / union
    return int(overlaps.argmax()), overlaps.max()


def _share_inside(box: list[float], crowd: list[float]) -> float:
    width, height = (max(min(box[i + 2], crowd[i + 2]) - max(box[i], crowd[i]), 0) for i in (0, 1))
    return width * height and width * height / ((box[2] - box[0]) * (box[3] - box[1]))


def _ap(recalls: np.ndarray, precisions: np.ndarray, rule: str) -> float:
    if rule == "11-point":
        return sum(precisions[recalls >= t].max(initial=0) for t in np.arange(0, 1.1, 0.1)) / 11
    area, best = 0.0, 0.0
    for rank in reversed(range(len(recalls))):
        best = max(best, precisions[rank])
        area += best * (recalls[rank] - (recalls[rank - 1] if rank else 0))
    return area
