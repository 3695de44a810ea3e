"""Where a stage's tasks run: in this process's threads, or on a Ray cluster."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from queue import SimpleQueue
from typing import Any, NamedTuple
from unittest.mock import patch

from pipelines.orchestrator import OrchestratorError
from pipelines.stages.base import Stage, TorchStage
from schemas.errors import SettingsError, first_line
from schemas.prepare_settings import PrepareSettings

# Even with statistics off, a head node asks the clouds' metadata services where it is running.
# With a proxy that is no address, those requests fail before they are sent.
NO_RAY_TELEMETRY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "http_proxy": "none://",
    "no_proxy": "127.0.0.1",
}


class Placement(NamedTuple):
    task_runner: Any  # Prefect's
    options: AbstractContextManager[Any]  # in force while tasks are submitted
    worker: Callable[[], AbstractContextManager[Stage]]  # a task calls it for its copy of the stage
    shard_size: int
    slots: int  # tasks that can run at once


Runner = Callable[[Stage], Placement]


def start_runner(settings: PrepareSettings, busy: list[Stage]) -> AbstractContextManager[Runner]:
    """`busy` are the stages that may have work."""
    if settings.runner == "ray":
        return _ray_cluster(settings.ray_address or os.environ.get("RAY_ADDRESS"))
    # Before any write, so that a model that fails leaves the catalog untouched.
    for stage in busy:
        for worker in stage.workers():
            worker.loaded()
    return nullcontext(_in_threads)


def _in_threads(stage: Stage) -> Placement:
    from prefect.task_runners import ThreadPoolTaskRunner

    workers, idle = stage.workers(), SimpleQueue[Stage]()
    for worker in workers:
        idle.put(worker)

    @contextmanager
    def borrow() -> Iterator[Stage]:
        worker = idle.get()
        try:
            yield worker
        finally:
            idle.put(worker)

    runner: Any = ThreadPoolTaskRunner(max_workers=len(workers))
    return Placement(runner, nullcontext(), borrow, workers[0].shard_size, len(workers))


@contextmanager
def _ray_cluster(address: str | None) -> Iterator[Runner]:
    if not address:  # read when Ray is imported; it keeps the cluster on the loopback address
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import prefect_ray  # noqa: F401
        import ray
    except ImportError:
        raise SettingsError('--runner ray needs an extra. Run `pip install ".[ray]"`.') from None
    if ray.is_initialized():  # the caller's own connection
        yield _on_ray
        return
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address:
            ray.init(address, **quiet)
        else:
            for_workers = {"env_vars": {name: _usual(name) for name in NO_RAY_TELEMETRY}}
            with patch.dict(os.environ, NO_RAY_TELEMETRY):
                ray.init("local", include_dashboard=False, runtime_env=for_workers, **quiet)
    except (ConnectionError, ValueError) as error:
        raise OrchestratorError(
            f"Cannot reach the Ray cluster: {first_line(error).rstrip('.')}. Check --ray-address."
        ) from None
    try:
        yield _on_ray
    finally:
        ray.shutdown()


def _usual(variable: str) -> str:
    return os.environ.get(variable) or os.environ.get(variable.upper(), "")


def _on_ray(stage: Stage) -> Placement:
    import ray
    from prefect.settings import get_current_settings
    from prefect_ray import RayTaskRunner
    from prefect_ray.context import remote_options

    nodes = [node for node in ray.nodes() if node["Alive"]]
    embedded = "//127.0.0.1" in str(get_current_settings().api.url)
    if embedded and len({node["NodeManagerHostname"] for node in nodes}) > 1:
        raise OrchestratorError(
            "Ray's other machines cannot reach a Prefect server on 127.0.0.1. Run "
            "`prefect server start --host HOST`, and set PREFECT_API_URL to it."
        )
    resources = ray.cluster_resources()
    # By default Ray ends a GPU's process after each task, and the model would load again.
    options: dict[str, Any] = {"num_cpus": 1, "max_calls": 0}
    if isinstance(stage, TorchStage):
        on_gpu = stage.device.startswith("cuda") or (stage.device == "auto" and "GPU" in resources)
        stage = replace(stage, device="cuda" if on_gpu else "cpu")
        if on_gpu:
            # Each stage gets new processes, since CUDA stays on the first GPU that it was given.
            options |= {"num_gpus": 1, "runtime_env": {"env_vars": {"OWOD_STAGE": stage.name}}}
    slots = int(resources.get("GPU" if "num_gpus" in options else "CPU", 1))
    return Placement(
        RayTaskRunner(),
        remote_options(**options),
        lambda: nullcontext(stage),
        stage.shard_size,
        slots,
    )
