"""Which detections to show a person. Scoring wants them all; a picture wants a few."""

from collections.abc import Sequence

import torch
from torchvision.ops import nms

from schemas.predict_settings import USUAL_NMS
from trainer.postprocess import Found

_UNKNOWNS_PER_IMAGE = 1.0


def visible(
    found: Found, classes: int, known: float, unknown: float, overlap: float
) -> torch.Tensor:
    """The rows above their side's threshold, with one label for each object.

    Known and unknown scores are on different scales, so each is ranked against its threshold.
    """
    thresholds = torch.where(found.labels < classes, known, unknown)
    rows = (found.scores >= thresholds).nonzero()[:, 0]
    ranks = (found.scores / thresholds.clamp(min=1e-6))[rows]
    return rows[nms(found.boxes[rows], ranks, overlap)]


def choose_thresholds(found: Sequence[Found], classes: int, objects: float) -> dict[str, float]:
    """Those at which images show `objects` known boxes, and one unknown, on average.

    `objects` comes from the labels of known classes. No hidden label is read.
    """

    def threshold(shown: float, known: float, unknown: float) -> float:
        scores = torch.cat(
            [torch.empty(0)]
            + [f.scores[visible(f, classes, known, unknown, USUAL_NMS)] for f in found]
        )
        count = min(max(1, round(shown * len(found))), len(scores))
        return scores.topk(count).values[-1].item() if count else 0.5

    return {
        "known": threshold(objects, 0, torch.inf),
        "unknown": threshold(_UNKNOWNS_PER_IMAGE, torch.inf, 0),
    }
