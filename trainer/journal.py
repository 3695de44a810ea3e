"""A run's figures, as means over some steps, in log.jsonl and for TensorBoard."""

import json
import math

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from data_catalog.files import write_bytes
from schemas.errors import RunError
from trainer.ranks import Ranks
from trainer.run_folder import RunFolder

_STEPS_PER_LINE = 50


class Journal:
    def __init__(self, run: RunFolder, ranks: Ranks, step: int, lines: list[str]) -> None:
        """`lines` are those up to `step`. Later ones, of a run that was cut short, are dropped."""
        self.run, self.ranks, self.lines = run, ranks, lines
        self._written, self._sums, self._board = step, dict[str, Tensor](), None
        if ranks.leads:
            write_bytes(run.log_file, "".join(lines).encode())
            self._board = SummaryWriter(str(run.path / "tensorboard"), purge_step=step + 1)

    def add(self, figures: dict[str, Tensor], done: int, flush: bool) -> float | None:
        """The mean loss, if a line was written. Only then is the device waited for."""
        for name, value in figures.items():
            self._sums[name] = self._sums.get(name, 0) + value
        if not flush and done - self._written < _STEPS_PER_LINE:
            return None
        totals = self.ranks.sum(torch.stack(list(self._sums.values())).cpu())
        means = dict(zip(self._sums, (totals / (done - self._written)).tolist(), strict=True))
        if not all(map(math.isfinite, means.values())):
            raise RunError(
                f"The loss stopped being finite by step {done}. Any checkpoint in {self.run.path} "
                "is from before that. Train into another --out with a lower schedule.learning_rate."
            )
        self.lines.append(json.dumps({"step": done, **means}) + "\n")
        self._written, self._sums = done, {}
        if self._board:
            with self.run.log_file.open("a") as stream:
                stream.write(self.lines[-1])
            for name, mean in means.items():
                self._board.add_scalar(name, mean, done)
        return means["loss"]

    def close(self) -> None:
        if self._board:
            self._board.close()
