"""`owod train`: check every artifact, then start or resume the run."""

from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from data_catalog.cached_features import cached_features
from data_catalog.catalog import Catalog
from data_catalog.files import digest_file, digest_json, write_bytes
from data_catalog.photos import check_present
from data_catalog.task_view import TaskView, matrix
from schemas.errors import CatalogError, RunError
from schemas.progress import note
from schemas.snapshot import ModelVersion
from schemas.train_settings import TrainSettings
from trainer.attributes.training import train_on_regions
from trainer.fits import grounding_fit, read_fit
from trainer.pretrained import hub_version, loading
from trainer.run_folder import RUN_REVISION, RunFolder, RunRecord
from trainer.run_start import start_run
from trainer.training_data import collect_digests, load_task_views


class Trained(NamedTuple):
    run: RunFolder
    already_finished: bool


def train(settings: TrainSettings) -> Trained:
    catalog, run = Catalog(settings.catalog, settings.snapshot), RunFolder(settings.out)
    record = RunRecord(
        revision=RUN_REVISION,
        settings=settings,
        snapshot=catalog.snapshot.id,
        split=catalog.split.name,
        classes=[entry.label for entry in catalog.split.known(settings.task)],
        versions={name: version(name) for name in ("owod", "torch", "torchvision")},
    )
    work = train_on_regions if settings.scores_regions else _train_detector
    with catalog.held():
        return Trained(run, already_finished=not work(run, run.adopt_revision(record), catalog))


def _train_detector(run: RunFolder, record: RunRecord, catalog: Catalog) -> bool:
    """False if there was nothing left to do."""
    settings, views = record.settings, load_task_views(catalog, record)
    cached = [
        cached_features(catalog, v.images["image_id"]) for v in views if settings.preset == "lite"
    ]
    _check_unknowns(settings, views[0], catalog)
    digests = [view.digest() for view in views]
    if cached:
        record = record.model_copy(update={"features": cached[0].layout})
    else:
        for view in views:
            check_present(view.images["path"], catalog.prepare_command())
    if settings.from_run:
        _check_earlier(RunFolder(settings.from_run), record)
        digests.append(digest_file(RunFolder(settings.from_run).model_file))
    elif not cached:
        record = record.model_copy(update={"backbone": _resolve_resnet(run, settings)})
    record = record.model_copy(update={"data_digest": digest_json(digests)})
    if run.is_finished_as(record, catalog):
        return False

    # torch is slow to import, and the checks above need none.
    from trainer.batches import MIN_REPLAY_STEPS, Batches
    from trainer.feeds import FeatureFeed, Feed, PhotoFeed
    from trainer.inference import finish
    from trainer.loop import fit
    from trainer.ranks import Ranks

    ranks = Ranks(settings.device)
    feeds: list[Feed] = [FeatureFeed(features) for features in cached]
    feeds = feeds or [
        PhotoFeed(
            v.images["path"].to_pylist(), matrix(v.images, "width", "height"), settings.photos
        )
        for v in views
    ]
    phases = [Batches(views[0], feeds[0], settings, settings.schedule.epochs)]
    for view, feed in zip(views[1:], feeds[1:], strict=True):
        phases.append(Batches(view, feed, settings, settings.replay.epochs, MIN_REPLAY_STEPS))
    ranks.share(min(phase.size for phase in phases))
    shard = catalog.snapshot.fits.get(grounding_fit(settings.task)) if cached else None
    grounding = read_fit(catalog.store, shard)[0] if shard else None
    with ExitStack() as stack:
        if ranks.leads:
            image_digests = collect_digests(catalog, record, views)
            stack.enter_context(start_run(run, record, catalog, image_digests))
            _describe(run, settings.task, views)
        ranks.wait()
        weights, last = fit(run, phases, ranks, grounding), views[-1]
        if ranks.leads:
            objects = len(last.labels.values) / len(last.images)
            finish(run, weights, catalog, last.images, objects, str(ranks.device))
    ranks.wait()
    return True


def _resolve_resnet(run: RunFolder, settings: TrainSettings) -> ModelVersion:
    """A started run keeps its hub revision, and does not need a directory that has gone."""
    name, stored = settings.photos.weights, run.record_file.exists() and run.record().backbone
    if stored and stored.name == name and not Path(name).is_dir():
        return stored
    with loading("ResNet", name):
        return hub_version(name)


def _describe(run: RunFolder, task: int, views: list[TaskView]) -> None:
    view = views[0]
    note(
        f"Task {task}: {len(view.classes)} known classes, {len(view.images):,} images, "
        f"{len(view.labels.values):,} boxes, {len(view.vocabulary):,} novel nouns, "
        f"{len(view.grounded.values):,} grounded boxes."
    )
    for replayed in views[1:]:
        note(f"Then {len(replayed.images):,} exemplars are replayed.")
        ids = replayed.images["image_id"].to_pylist()
        write_bytes(run.path / "exemplars.txt", "".join(f"{name}\n" for name in ids).encode())


def _check_unknowns(settings: TrainSettings, view: TaskView, catalog: Catalog) -> None:
    """The last task may know every noun, and then has nothing to teach as unknown."""
    task, grounded = settings.task, settings.method == "grounded"
    if task == catalog.split.tasks[-1] > 1:
        return
    if (grounded or settings.unknowns.source.startswith("srs")) and not len(view.nouns.values):
        raise CatalogError(
            f"No training image of task {task} has a novel noun, so no unknown would be taught. "
            "Train with --method tgood --set unknowns.source=objectness, or add captions:\n"
            f"  {catalog.prepare_command(captions='FILE')}"
        )
    if grounded and not len(view.grounded.values):
        if catalog.snapshot.settings.get("ground"):
            raise CatalogError(
                f"No novel noun of task {task} could be grounded. A noun needs several captioned "
                "images that show it alike. Add images, or train with --method tgood."
            )
        raise CatalogError(
            f"{catalog.store.root} has no grounded boxes. Train with --method tgood, or run:\n"
            f"  {catalog.prepare_command(ground=True)}"
        )


def _check_earlier(run: RunFolder, record: RunRecord) -> None:
    earlier, settings = run.finished_record(), record.settings
    if earlier.settings.task >= settings.task:
        raise RunError(
            f"{run.path} learnt task {earlier.settings.task}. "
            f"--from needs a run of a task before {settings.task}."
        )
    if earlier.classes != record.classes[: len(earlier.classes)]:
        raise RunError(f"{run.path} knows other classes than {record.split}'s earlier tasks.")
    same_model = (earlier.settings.preset, earlier.settings.model) == (
        settings.preset,
        settings.model,
    )
    if earlier.settings.scores_regions or not same_model or not earlier.has_same_features(record):
        raise RunError(
            f"{run.path} holds another kind of model. Repeat its --preset, its backbone and its "
            f"`model` settings, which {run.record_file} lists."
        )
