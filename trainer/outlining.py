"""Fitting the outliner to a task's known boxes. Its time is bounded, whatever the corpus's size."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from data_catalog.cached_features import Features
from data_catalog.task_view import Ragged
from schemas.progress import progress
from trainer import boxes as box_maths
from trainer.model.outliner import OFFSETS, SCALES, Outliner, patch_centres, windows

_MOST_IMAGES, _WHITENING_IMAGES = 2000, 150
_DRAWS_PER_OBJECT, _OTHER_PATCHES = 4, 40
_BATCH, _PASSES, _STEPS = 256, 10, (200, 3000)
_RATE = 3e-3
_CENTRE_SHARE = 0.3  # of an object's side: patches this near its centre answer for it
_SCALE_REACH = 0.55  # in log size, so that most objects are taught at one or two scales


@torch.random.fork_rng(devices=[])
def fit_outliner(known: Ragged, features: Features) -> Outliner:
    """`known` holds fractions. On the CPU, so that the same boxes give one result everywhere."""
    torch.default_generator.manual_seed(0)
    outliner = Outliner(features.layout.width)
    images = np.random.default_rng(0).permutation(len(features))
    _fit_whitening(outliner, torch.from_numpy(features.take(images[:_WHITENING_IMAGES])))
    boxed, samples = images[np.diff(known.offsets)[images] > 0][:_MOST_IMAGES], []
    with progress("outliner", len(boxed), "images") as bar:
        for image in boxed:
            units = outliner.whiten(torch.from_numpy(features.take([image])).float())
            samples.append(_sample(units, torch.from_numpy(known[image]) * features.layout.grid))
            bar.update()
    likeness, boxes, taught = (torch.cat(parts) for parts in zip(*samples, strict=True))

    steps = int(np.clip(_PASSES * len(likeness) // _BATCH, *_STEPS))
    optimiser = torch.optim.AdamW(outliner.parameters(), _RATE, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=steps)
    for step in range(steps):
        rows = torch.randint(len(likeness), (_BATCH,))
        turned, wanted = _turn(likeness[rows], boxes[rows], step)
        found, weights = outliner.from_windows(turned), taught[rows]
        quality = box_maths.iou(found.boxes.detach(), wanted) * weights
        loss = 2 * ((1 - box_maths.generalised_iou(found.boxes, wanted)) * weights).sum()
        loss += F.binary_cross_entropy_with_logits(found.logits, quality, reduction="sum")
        optimiser.zero_grad()
        (loss / weights.sum().clamp(min=1)).backward()
        optimiser.step()
        schedule.step()
    return outliner.requires_grad_(False)


def _fit_whitening(outliner: Outliner, patches: Tensor) -> None:
    sample = patches.flatten(0, 2)[::3].float()
    variances, directions = torch.linalg.eigh(torch.cov(sample.T))
    outliner.mean.copy_(sample.mean(0))
    outliner.whitening.copy_(directions / (variances + 0.1 * variances.mean() + 1e-12).sqrt())


def _sample(units: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Windows near one image's objects and elsewhere; per scale, a box and whether it counts."""
    count, centres = units.shape[1], box_maths.centres(boxes)
    side, sides = round(count**0.5), boxes[:, 2:] - boxes[:, :2]
    jitter = (torch.rand(_DRAWS_PER_OBJECT, *centres.shape) - 0.5) * 2 * _CENTRE_SHARE
    xs, ys = (centres + sides * jitter).long().clamp(0, side - 1).flatten(0, 1).unbind(-1)
    patches = torch.cat([ys * side + xs, torch.randint(count, (_OTHER_PATCHES,))]).unique()
    places = patch_centres(count)[patches]
    reach = (sides * _CENTRE_SHARE).clamp(min=0.7)
    distances = ((places[:, None] - centres).abs() / reach).amax(-1)  # [patches, G]
    sizes = sides.prod(-1).sqrt().clamp(SCALES[0], SCALES[-1])
    fits = (sizes[:, None] / torch.tensor(SCALES)).log().abs() < _SCALE_REACH  # [G, S]
    nearest, objects = torch.where(fits, distances[..., None], torch.inf).min(1)
    return windows(units, patches)[0], boxes[objects] - places.repeat(1, 2)[:, None], nearest < 1


def _turn(likeness: Tensor, boxes: Tensor, turn: int) -> tuple[Tensor, Tensor]:
    """One of a square's eight symmetries. Unlike features, likeness can be mirrored exactly."""
    square = likeness.unflatten(1, (len(OFFSETS), len(OFFSETS)))
    x1, y1, x2, y2 = boxes.unbind(-1)
    if turn & 1:
        square, x1, x2 = square.flip(2), -x2, -x1
    if turn & 2:
        square, y1, y2 = square.flip(1), -y2, -y1
    if turn & 4:
        square, x1, y1, x2, y2 = square.mT, y1, x1, y2, x2
    return square.flatten(1), torch.stack([x1, y1, x2, y2], -1)
