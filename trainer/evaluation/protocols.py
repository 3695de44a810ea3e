"""The two protocols, as changes to the inputs of one matching core."""

import numpy as np
import pyarrow.compute as pc

from schemas.evaluate_settings import Protocol
from trainer.evaluation.detections import Detections
from trainer.evaluation.ground_truth import GroundTruth
from trainer.evaluation.matching import Objects


def objects_under(protocol: Protocol, truth: GroundTruth, known: list[str]) -> Objects:
    images, classes, corners = truth.box_images, truth.class_numbers(known), truth.corners
    difficult, crowd = (truth.boxes[flag].to_numpy() for flag in ("difficult", "crowd"))
    if protocol == "clean":
        return Objects(images, classes, corners, 1 * ~(difficult | crowd), crowd, inclusive=0.0)
    # PROB reads 1-based whole pixels. Its COCO converter adds 1 to the far corner as well.
    converted = pc.not_equal(truth.images["layout"], "voc").to_numpy()[images]
    corners = np.concatenate([corners[:2] + 1, corners[2:] + converted]).astype(int).astype(float)
    weights = truth.images["repeats"].to_numpy()[images] * ~difficult
    return Objects(images, classes, corners, weights, np.zeros_like(crowd), inclusive=1.0)


def once_per_image(detections: Detections, truth: GroundTruth) -> Detections:
    """A detector that was run once per list line gave a repeated image's boxes again."""
    repeated = truth.images["repeats"].to_numpy()[detections.images] > 1
    if not repeated.any():
        return detections
    rows = np.flatnonzero(repeated)
    _, first = np.unique(np.vstack(detections.take(rows)).T, axis=0, return_index=True)
    return detections.take(np.concatenate([np.flatnonzero(~repeated), rows[first]]))


def detections_under(protocol: Protocol, detections: Detections, truth: GroundTruth) -> Detections:
    if protocol == "clean":
        return detections
    repeats = truth.images["repeats"].to_numpy()
    if repeats.max() > 1:
        rows = np.arange(len(detections.images))
        detections = detections.take(np.repeat(rows, repeats[detections.images]))
    corners = detections.corners + np.array([[1], [1], [0], [0]])
    return detections._replace(
        scores=as_printed(detections.scores, 3), corners=as_printed(corners, 1)
    )


def as_printed(values: np.ndarray, decimals: int) -> np.ndarray:
    """Rounded as text formatting does it. `np.round` differs: it takes 0.15 up to 0.2."""
    scale = 10.0**decimals
    scaled = values * scale
    rounded = np.rint(scaled)
    halfway = np.nonzero(np.abs(scaled - rounded) == 0.5)
    # Split in two, a value multiplies exactly, which shows the side that it really lies on.
    high = values[halfway].astype(np.float32).astype(np.float64)
    error = (high * scale - scaled[halfway]) + (values[halfway] - high) * scale
    rounded[halfway] = np.rint(scaled[halfway] + np.sign(error) / 4)
    rounded /= scale
    return rounded
