"""`owod prepare`: plan first, and start Prefect and the models only if there is work."""

from contextlib import nullcontext

from data_catalog.holds import PREPARE, holding
from data_catalog.overrides import DEFAULT_FILE
from data_catalog.store import Store
from pipelines.job import Job
from pipelines.last_run import LastRun, Outcome
from pipelines.orchestrator import orchestrator
from pipelines.runners import start_runner
from pipelines.work import Prepared, StageWork
from schemas.prepare_settings import PrepareSettings
from schemas.progress import note
from schemas.snapshot import Snapshot


def prepare(settings: PrepareSettings) -> Prepared:
    store = Store(settings.catalog)
    store.require_catalog_or_empty(allow=[DEFAULT_FILE])
    last_run = LastRun(settings, store)
    if outcome := last_run.recall():
        _report(outcome.layouts)
        snapshot = None if settings.dry_run else store.snapshot(outcome.snapshot)
        return Prepared(store.root, snapshot, outcome.work)
    with nullcontext() if settings.dry_run else holding(store.root, PREPARE):
        job = Job(settings)
        layouts = job.inputs.corpus.layouts
        _report(layouts)
        snapshot, work = _run(job)
        if snapshot:
            last_run.remember(Outcome(snapshot=snapshot.id, layouts=layouts, work=work))
    return Prepared(store.root, snapshot, work)


def _report(layouts: dict[str, str]) -> None:
    for path, layout in layouts.items():
        note(f"{path}: {layout} layout")


def _run(job: Job) -> tuple[Snapshot | None, list[StageWork]]:
    dry_run, snapshot = job.settings.dry_run, None
    pending = {name: len(step.pending()) for name, step in job.steps.items()}
    # New captions, and the nouns in them, cannot be counted until they are made.
    open_ended = set[str]()
    for name, step in job.steps.items():
        if any(pending.get(earlier) or earlier in open_ended for earlier in step.after):
            open_ended.add(name)
    if any(pending.values()) and not dry_run:
        busy = [s.stage for name, s in job.steps.items() if pending[name] or name in open_ended]
        with orchestrator() as wait_for_server, start_runner(job.settings, busy) as runner:
            from pipelines.flows import run_prepare

            wait_for_server()
            snapshot, pending = run_prepare(job, runner, pending)
    elif not dry_run:
        snapshot = job.publish()
    work = [
        StageWork(
            name,
            step.stage.unit,
            len(step.inputs()["key"].unique()),
            pending[name],
            dry_run and name in open_ended,
        )
        for name, step in job.steps.items()
    ]
    return snapshot, [stage for stage in work if stage.needed or stage.open_ended]
