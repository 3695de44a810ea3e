"""This process's place among those that `torchrun` started. Alone, it is rank 0 of 1."""

import atexit
import os
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor

from schemas.errors import SettingsError
from trainer.hardware import choose_device

_PATIENCE = timedelta(hours=4)  # the others wait while rank 0 scores a task


class Ranks:
    def __init__(self, device: str, alone: bool = False) -> None:
        self.count = 1 if alone else process_count()
        self.rank = int(os.environ["RANK"]) if self.count > 1 else 0
        self.device = choose_device(device)
        if self.count == 1:
            return
        backend = "gloo"
        if self.device.type == "cuda":
            self.device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
            torch.cuda.set_device(self.device)
            backend = "cpu:gloo,cuda:nccl"
        if not distributed.is_initialized():
            distributed.init_process_group(backend, timeout=_PATIENCE)
            atexit.register(distributed.destroy_process_group)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, images: int) -> np.ndarray:
        """This rank's rows of a step."""
        if images < self.count:
            raise SettingsError(
                f"A step has {images} images, too few for {self.count} processes. "
                "Start fewer, or raise schedule.batch."
            )
        return np.array_split(np.arange(images), self.count)[self.rank]

    def sum(self, values: Tensor) -> Tensor:
        """Over all ranks, which wait for each other here."""
        if self.count > 1:
            distributed.all_reduce(values)
        return values

    def wait(self) -> None:
        self.sum(torch.zeros(1))


def process_count() -> int:
    """Clusters set WORLD_SIZE for other uses too; only `torchrun` sets LOCAL_RANK beside it."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1
