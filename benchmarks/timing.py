"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Timing(NamedTuple):
    peer: float
    ours: float


class Report(NamedTuple):
    seconds: dict[str, Timing]
    facts: dict[str, Any]


class Finished(NamedTuple):
    seconds: float
    peak_gb: float


def timed[T](work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The best time of `repeats` runs, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def warm[T](work: Callable[[], T]) -> tuple[float, T]:
    """The first run, which compiles and allocates, is set aside. Results must end on the host."""
    work()
    return timed(work)


def run_module(module: str, *arguments: object) -> Finished:
    """Time a whole command, start-up included."""
    start = time.perf_counter()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    require(process.returncode == 0, f"{module} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return Finished(time.perf_counter() - start, usage.ru_maxrss * unit / 1e9)


def require(holds: object, failure: str) -> None:
    if not holds:
        sys.exit(f"No ratio is reported: {failure}.")


def coco_captions(dataset: Path) -> list[dict[str, Any]]:
    """From COCO's folder, or from a file in its results format."""
    if dataset.is_file():
        return json.loads(dataset.read_bytes())
    return json.loads((dataset / "annotations/captions_val2017.json").read_bytes())["annotations"]
