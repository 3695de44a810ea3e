"""The training loop."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import torch

from schemas.errors import RunError
from schemas.progress import progress
from trainer.batches import Batches
from trainer.building import build_criterion, finished_weights, start_weights
from trainer.feeds import read_ahead
from trainer.journal import Journal
from trainer.learner import Learner
from trainer.ranks import Ranks
from trainer.run_folder import RunFolder
from trainer.weights import load_tensors, save_tensors


def fit(
    run: RunFolder, phases: Sequence[Batches], ranks: Ranks, grounding: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Train from the run's checkpoint, or from the start, and give the final weights.

    `phases` are the task's own images, then any exemplars. Each has a whole schedule.
    """
    settings, record = phases[0].settings, run.record()
    criterion = build_criterion(record, [phase.view for phase in phases])
    state = load_tensors(run.checkpoint_file) if run.checkpoint_file.exists() else {}
    if not state:
        start_weights(criterion.detector, record, phases[0], grounding)
    criterion.to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    learner, start = Learner(criterion, settings, ranks), state.get("step", 0)
    if state:
        learner.restore(state)
    plan = [(phase, step) for phase in phases for step in range(phase.steps)]

    saved_at = time.monotonic()
    with (
        closing(Journal(run, ranks, start, state.pop("log", []))) as journal,
        progress("train", len(plan), "steps", start, hidden=not ranks.leads) as bar,
        _asked_to_stop() as terminated,
    ):
        del state
        loaded = read_ahead(lambda entry: entry[0].load(entry[1], ranks), plan[start:])
        for done, parts in enumerate(loaded, start + 1):
            phase, step = plan[done - 1]
            # torchvision's samplers use the global generator; this keeps a resume exact.
            torch.manual_seed(hash((settings.seed, done, ranks.rank)))
            figures = learner.step(parts, step, phase.steps, fresh=phase is phases[0])
            bar.update()
            late = time.monotonic() - saved_at >= settings.schedule.checkpoint_seconds
            stop, due = ranks.sum(
                torch.tensor([terminated.is_set(), late], dtype=torch.int)
            ).tolist()
            if loss := journal.add(figures, done, flush=stop or due or done == len(plan)):
                bar.set_postfix(loss=f"{loss:.2f}", refresh=False)
            # The last step is saved too: the run must outlast whatever follows it.
            if stop or due or done == len(plan):
                if ranks.leads:
                    progress_made = {"step": done, "log": journal.lines}
                    save_tensors(run.checkpoint_file, learner.state() | progress_made)
                # torchrun ends every rank once one has gone.
                ranks.wait()
                saved_at = time.monotonic()
            if stop:
                raise RunError(
                    f"Stopped at step {done}, and saved. Run the same command to resume."
                )
    return finished_weights(criterion)


@contextmanager
def _asked_to_stop() -> Iterator[threading.Event]:
    """SIGTERM sets the event. Python lets only the main thread listen."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield asked
        return
    before = signal.signal(signal.SIGTERM, lambda *_: asked.set())
    try:
        yield asked
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
