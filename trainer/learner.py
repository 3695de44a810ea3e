"""One training step, over any number of devices and parts."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from schemas.train_settings import TrainSettings, steps_of
from trainer.batches import Part
from trainer.hardware import autocast
from trainer.optimisers import build_optimisers, set_learning_rates
from trainer.ranks import Ranks


class Learner:
    def __init__(self, criterion: nn.Module, settings: TrainSettings, ranks: Ranks) -> None:
        self.criterion, self.settings, self.ranks = criterion, settings, ranks
        self.optimisers = build_optimisers(criterion, settings.schedule)
        self._trained = [weight for weight in criterion.parameters() if weight.requires_grad]
        self._shared = None
        if ranks.count > 1:
            self._shared = DistributedDataParallel(criterion, broadcast_buffers=False)

    def step(self, parts: Sequence[Part], step: int, steps: int, fresh: bool) -> dict[str, Tensor]:
        """This rank's share of each logged figure. `fresh` is false in replay."""
        settings, shared, figures = self.settings, self._shared, dict[str, Tensor]()
        set_learning_rates(self.optimisers, step, steps, settings.schedule)
        label_unknowns = not fresh or step >= steps_of(settings.unknowns.start, steps)
        self.criterion.zero_grad()
        for part in parts:
            inputs, targets = part()
            with shared.no_sync() if shared and part is not parts[-1] else nullcontext():
                with autocast(self.ranks.device, settings.precision):
                    losses, statistics = (shared or self.criterion)(inputs, targets, label_unknowns)
                loss = torch.stack(list(losses.values())).sum()
                # DDP takes the mean over ranks, and each holds a share of a sum.
                (loss * self.ranks.count).backward()
            means = {name: row.sum() / targets.totals.images for name, row in statistics.items()}
            for name, value in {"loss": loss, **losses, **means}.items():
                figures[name] = figures.get(name, 0) + value.detach()
        norm = nn.utils.clip_grad_norm_(
            self._trained, settings.schedule.gradient_norm, foreach=True
        )
        for optimiser in self.optimisers:
            optimiser.step()
        return figures | {"gradient": norm / self.ranks.count}

    def state(self) -> dict[str, Any]:
        optimisers = [optimiser.state_dict() for optimiser in self.optimisers]
        return {"weights": self.criterion.state_dict(), "optimisers": optimisers}

    def restore(self, state: dict[str, Any]) -> None:
        self.criterion.load_state_dict(state["weights"])
        for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
