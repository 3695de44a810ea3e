"""Training batches. A step's images, sizes and draws depend only on the seed and its number."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from data_catalog.task_view import TaskView
from schemas.train_settings import TrainSettings
from trainer.feeds import Feed
from trainer.ranks import Ranks
from trainer.targets import Targets, Totals

_USUAL_EPOCHS = 4
# A small dataset needs more passes. Replay starts from trained weights, so it needs fewer steps.
_FEWEST_STEPS, MIN_REPLAY_STEPS = 500, 300
_SPARE_DRAWS = 1024  # Faster R-CNN samples some hundreds of regions

# Called in the training thread, it puts one part of a step on the device.
Part = Callable[[], tuple[Tensor, Targets]]


class Batches:
    def __init__(
        self,
        view: TaskView,
        feed: Feed,
        settings: TrainSettings,
        epochs: float | None,
        min_steps: int = _FEWEST_STEPS,
    ) -> None:
        """`min_steps` applies only if `epochs` is None."""
        self.view, self.feed, self.settings = view, feed, settings
        self.size = min(settings.schedule.batch, len(feed.wide))
        self._per_epoch = len(feed.wide) // self.size
        usual = max(_USUAL_EPOCHS * self._per_epoch, min_steps)
        self.steps = math.ceil(epochs * self._per_epoch) if epochs else usual
        self._epoch, self._order = -1, np.empty((0, 0), int)

    def images(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self._per_epoch)
        if epoch != self._epoch:
            random = np.random.default_rng([self.settings.seed, epoch])
            order = random.permutation(len(self.feed.wide))[: self._per_epoch * self.size]
            grouped = order[np.argsort(self.feed.wide[order], kind="stable")]
            self._epoch, self._order = epoch, random.permutation(grouped.reshape(-1, self.size))
        return self._order[position]

    def load(self, step: int, ranks: Ranks) -> list[Part]:
        """This rank's share of the step, in parts that fit its device."""
        images, model = self.images(step), self.settings.model
        random = np.random.default_rng([self.settings.seed, step, 1])
        sizes, flips = self.feed.draw(images, random)
        draws = random.random((len(images), model.queries + model.outlines + _SPARE_DRAWS))
        totals, mine = self._totals(images), ranks.share(len(images))
        parts: list[Part] = []
        for rows in np.array_split(mine, -(-len(mine) // self.settings.schedule.device_batch)):
            arrays = (*self._targets(images[rows], sizes[rows], flips[rows]), draws[rows])
            read, targets = self.feed.read(images[rows]), [torch.from_numpy(a) for a in arrays]
            if ranks.device.type == "cuda":
                with torch.cuda.device(ranks.device):  # or this thread would open GPU 0 too
                    read, targets = ([t.pin_memory() for t in part] for part in (read, targets))
            # The whole step's canvas, so that its split changes no padding.
            place = partial(self.feed.place, read, sizes[rows], flips[rows], sizes.max(0))
            parts.append(partial(self._place, place, targets, totals, ranks.device))
        return parts

    def _place(
        self, place: Callable, targets: list[Tensor], totals: Totals, device: torch.device
    ) -> tuple[Tensor, Targets]:
        placed = [tensor.to(device, non_blocking=True) for tensor in targets]
        return place(device), Targets._make([*placed, len(self.view.classes), totals])

    def _totals(self, images: np.ndarray) -> Totals:
        confidence = None
        if self.settings.method == "grounded":
            confidence = max(1.0, float(self.view.grounded.padded(images, 0)[..., 4].sum()))
        objects = sum(len(self.view.labels[image]) for image in images)
        return Totals(len(images), max(1, objects), confidence)

    def _targets(
        self, images: np.ndarray, sizes: np.ndarray, flips: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        known, grounded = self.view.labels.padded(images, -1), self.view.grounded.padded(images, 0)
        found, sizes = grounded[..., 4] > 0, sizes.astype(np.float32)
        boxes = np.hstack([self.view.boxes.padded(images, 0), grounded[..., :4]])
        boxes[flips, :, ::2] = 1 - boxes[flips, :, 2::-2]
        return (
            sizes,
            boxes * np.tile(sizes, 2)[:, None],
            np.hstack([known, np.where(found, len(self.view.classes), -1)]),
            np.hstack([known >= 0, grounded[..., 4]]),
            np.hstack([np.full_like(known, -1), np.where(found, grounded[..., 5], -1).astype(int)]),
            self.view.nouns.padded(images, -1),
        )
