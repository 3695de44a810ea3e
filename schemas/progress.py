"""Progress and notes, which go to stderr so that stdout holds only results."""

import sys

from tqdm import tqdm

_LOG_SECONDS = 20


def progress(name: str, total: int, unit: str, done: int = 0, hidden: bool = False) -> tqdm:
    """A bar with the time left. In a log file it is redrawn rarely."""
    interval = 0.2 if sys.stderr.isatty() else _LOG_SECONDS
    return tqdm(
        desc=name,
        total=total,
        initial=done,
        unit=f" {unit}",
        mininterval=interval,
        smoothing=0.05,
        disable=hidden,
    )


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
