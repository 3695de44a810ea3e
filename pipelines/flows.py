"""Prefect's view of `prepare`: a flow for the run, one for each stage, and a task per shard.

The work cache decides what is done, so Prefect's own caching and result storage stay off.
"""

from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import pyarrow as pa
from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from pipelines.job import Job
from pipelines.runners import Placement, Runner
from pipelines.steps import Step
from schemas.errors import CatalogError
from schemas.progress import progress
from schemas.snapshot import Snapshot

_QUEUED_PER_SLOT = 4
_BODY = ContextVar[Callable[[], Any]]("body")


class Shard:
    """One task's work. Not a collection, so Prefect does not walk through it."""

    def __init__(self, placement: Placement, step: Step, inputs: pa.Table) -> None:
        self.worker, self.inputs = placement.worker, inputs
        self.store, self.folder = step.cache.store, step.cache.folder


@task(cache_policy=NO_CACHE, persist_result=False)
def compute_shard(shard: Shard) -> int:
    with shard.worker() as stage:
        shard.store.put(
            shard.folder, stage.compute(shard.inputs).cast(stage.schema), stage.mappable
        )
    return len(shard.inputs)


def run_prepare(
    job: Job, runner: Runner, planned: dict[str, int]
) -> tuple[Snapshot, dict[str, int]]:
    """The published snapshot, and how many inputs each stage computed."""
    computed = dict.fromkeys(job.steps, 0)

    def prepare() -> Snapshot:
        for name, step in job.steps.items():
            if pending := step.pending():
                job.digests.remember()
                _run_stage(step, pending.combine_chunks(), runner(step.stage))
                computed[name] = len(pending)
            if pending or planned[name]:  # another run may have done the planned work
                job.refresh(step.stage)
        return job.publish()

    about = {"catalog": str(job.store.root), **job.settings.recorded()}
    return _as_flow(prepare, about, name="owod-prepare"), computed


def _run_stage(step: Step, pending: pa.Table, placement: Placement) -> None:
    stage, size, inputs = step.stage, placement.shard_size, len(pending)

    def run() -> None:
        queued = deque[Any]()
        with progress(stage.name, inputs, stage.unit) as bar, placement.options:
            for at in range(0, inputs, size):
                # Not a slice, which would carry the whole table to a remote worker.
                rows = pending.take(pa.arange(at, min(at + size, inputs)))
                queued.append(compute_shard.submit(Shard(placement, step, rows)))
                if len(queued) >= _QUEUED_PER_SLOT * placement.slots:
                    bar.update(queued.popleft().result())
            for future in queued:
                bar.update(future.result())

    _as_flow(
        run, {stage.unit: inputs}, name=f"owod-{stage.name}", task_runner=placement.task_runner
    )
    if step.cache.missing(pending):
        raise CatalogError(
            f"The {stage.name} stage's results did not reach {step.cache.store.root}. "
            "Every worker must share the catalog: put it on S3 or a shared disk."
        )


def _as_flow[Result](body: Callable[[], Result], about: dict[str, Any], **options: Any) -> Result:
    """Prefect sends a flow and its parameters along with each remote task, so `body`, which holds
    the whole corpus, goes around them. `about` is for the UI."""
    token = _BODY.set(body)
    try:
        return flow(persist_result=False, **options)(_run_body)(about)
    finally:
        _BODY.reset(token)


def _run_body(about: dict[str, Any]) -> Any:
    return _BODY.get()()
