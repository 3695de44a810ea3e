"""From a noun's prototype to its boxes in one image."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor
from torchvision.ops import box_area, box_iou, nms

from pipelines.grounding.prototypes import Prototypes, level_of, unknown_outlines
from schemas.prepare_settings import GroundingSettings
from trainer.boxes import shared_and_union
from trainer.model.outliner import Outliner

_FINER = 4  # edges are placed to a quarter of a patch
_OTHER_INSTANCE, _MOST_INSTANCES = 0.8, 8  # a second region needs this share of the peak
_LEAST_PRECISION = 0.15
_SAME_OBJECT, _KNOWN_OBJECT = 0.4, 0.5  # IoU
_INSIDE = 0.8  # of a part's area
_LEAST_WHOLE, _WHOLE_OVER_PART = 0.2, 5  # objectness, and a ratio of it


@torch.no_grad()
def ground_image(
    units: Tensor,
    nouns: list[int],
    known: Tensor,
    prototypes: Prototypes,
    outliner: Outliner,
    settings: GroundingSettings,
) -> list[tuple]:
    """Rows of a noun, its box in fractions of the image, and the confidence.

    `units` are [N, C] whitened features, `nouns` the image's rows, and `known` [G, 4] fractions.
    """
    side = round(len(units) ** 0.5)
    maps = prototypes.vectors[nouns] @ units.T
    finer = F.interpolate(maps.view(1, -1, side, side), scale_factor=_FINER, mode="bilinear")[0]
    found = [
        (*corners, strength * precision, noun)
        for noun, peak, likeness in zip(nouns, maps.amax(1), finer.numpy(), strict=True)
        if (precision := prototypes.precision[noun, level_of(peak)].item()) > _LEAST_PRECISION
        for corners, strength in _regions(likeness, settings.threshold)
    ]
    rows = torch.tensor(found, dtype=torch.float).view(-1, 6)
    boxes = rows[:, :4] / _FINER
    # A patch's feature takes on its neighbours', so regions spill over their object's edge.
    spill = ((boxes[:, 2:] - boxes[:, :2]) / 4).clamp(max=settings.shrink)
    rows[:, :4] = (boxes + torch.cat([spill, -spill], dim=1)) / side
    if settings.widen and len(rows):
        outlines, objectness = unknown_outlines(outliner, units, known)
        rows[:, :4] = _wholes(rows[:, :4], outlines.flatten(0, 1), objectness.flatten().exp())
    rows = rows[(box_iou(rows[:, :4], known) < _KNOWN_OBJECT).all(1)]
    rows = rows[nms(rows[:, :4], rows[:, 4], _SAME_OBJECT)]
    return [(prototypes.nouns[int(noun)], *numbers) for *numbers, noun in rows.tolist()]


def _wholes(boxes: Tensor, outlines: Tensor, objectness: Tensor) -> Tensor:
    """A box that looks like no object, but lies inside one, becomes that object.

    Where a noun's instances are much alike, refining narrows its prototype to one part of them.
    """
    shared, union = shared_and_union(boxes[:, None], outlines)
    around, best = (objectness * (shared > _INSIDE * box_area(boxes)[:, None])).max(1)
    own = (objectness * (shared / union > 0.5)).amax(1)
    is_part = around > (_WHOLE_OVER_PART * own).clamp(min=_LEAST_WHOLE)
    return torch.where(is_part[:, None], outlines[best], boxes)


def _regions(likeness: np.ndarray, threshold: float) -> list[tuple]:
    """The connected regions above a share of the peak, each with its own highest cosine."""
    peak, regions = likeness.max(), []
    labels, _ = ndimage.label(likeness > threshold * peak)
    for label, (ys, xs) in enumerate(ndimage.find_objects(labels), 1):
        strength = float(likeness[ys, xs][labels[ys, xs] == label].max())
        if strength >= _OTHER_INSTANCE * peak:
            regions.append(((xs.start, ys.start, xs.stop, ys.stop), strength))
    return sorted(regions, key=lambda region: -region[1])[:_MOST_INSTANCES]
