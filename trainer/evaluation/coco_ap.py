"""COCO's own AP@[.5:.95] over the known classes, from pycocotools."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from trainer.evaluation.detections import Detections
from trainer.evaluation.ground_truth import GroundTruth
from trainer.evaluation.protocols import objects_under, once_per_image


def coco_ap(
    truth: GroundTruth, detections: Detections, task: int, thresholds: list[float] | None = None
) -> float | None:
    """In percent. COCO's rules apply under either protocol; a difficult box is a crowd to it."""
    known = [entry.label for entry in truth.split.known(task)]
    objects, found = objects_under("clean", truth, known), once_per_image(detections, truth)
    # pycocotools leaves ties in the order given, so that order is made canonical.
    found = found.take(np.lexsort([*found.corners, found.images]))
    with redirect_stdout(io.StringIO()):
        evaluator = COCOeval(
            _index(truth, len(known), objects, "iscrowd", objects.weights == 0),
            _index(truth, len(known), found, "score", found.scores),
            "bbox",
        )
        settings = evaluator.params
        # Only the all-sizes band at 100 detections is read, a twelfth of the default work.
        settings.areaRng, settings.maxDets = settings.areaRng[:1], settings.maxDets[-1:]
        if thresholds:
            settings.iouThrs = np.array(thresholds)
        evaluator.evaluate()
        evaluator.accumulate()
    precision = evaluator.eval["precision"]
    return 100 * float(precision[precision >= 0].mean()) if (precision >= 0).any() else None


def _index(truth: GroundTruth, known: int, boxes: Any, field: str, values: np.ndarray) -> COCO:
    rows = np.flatnonzero(boxes.classes < known)
    x1, y1, x2, y2 = boxes.corners[:, rows]
    columns = (boxes.images[rows], boxes.classes[rows], values[rows], x1, y1, x2 - x1, y2 - y1)
    listed = zip(*(column.tolist() for column in columns), strict=True)
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in range(len(truth.images))],
        "categories": [{"id": label} for label in range(known)],
        "annotations": [
            # Ids start from 1, since 0 means "unmatched" to pycocotools.
            {"id": number, "image_id": image, "category_id": label, field: value, "bbox": box,
             "area": box[2] * box[3]}
            for number, (image, label, value, *box) in enumerate(listed, 1)
        ],
    }  # fmt: skip
    index.createIndex()
    return index
