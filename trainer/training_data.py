"""What a run trains on, and the digests of those images, which are never scored."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from data_catalog.catalog import Catalog
from data_catalog.image_digests import find_overlap, get_digests, read_grounding_digests
from data_catalog.task_view import TaskData, TaskView
from schemas.errors import CatalogError, RunError, examples
from schemas.progress import note
from trainer.fits import grounding_fit
from trainer.run_folder import RunFolder, RunRecord

# `exemplars.keep_all` keeps a benchmark's exemplars in scored images on purpose.
_REGION_METHOD_IMAGES = """
WITH visible AS {visible}
SELECT digest FROM images WHERE subset NOT IN ('val', 'test') AND image_id IN (
    SELECT image_id FROM exemplars JOIN classes USING (label) WHERE task <= $task AND $exemplars
    UNION ALL SELECT image_id FROM visible WHERE task = 1 AND $region_fit
    UNION ALL SELECT image_id FROM visible JOIN novel_nouns USING (task, image_id)
              WHERE task = $task AND $nouns)"""


def load_task_views(catalog: Catalog, record: RunRecord) -> list[TaskView]:
    """A detector's phases: the task's own images, then any exemplars."""
    settings = record.settings
    data = TaskData(catalog, settings.task, settings.method == "grounded", record.visible_images)
    views = [data.current(settings.background_images)]
    if settings.task > 1 and settings.replay.per_class:
        views.append(data.replay(settings.replay.per_class, settings.seed))
    return views


def collect_digests(
    catalog: Catalog, record: RunRecord, views: Sequence[TaskView] = ()
) -> set[str]:
    """Of the images that the run reads, itself or through a fit, without its `--from` ancestors'.

    `views` saves calling `load_task_views` again.
    """
    settings = record.settings
    if settings.scores_regions:
        parameters = {
            "task": settings.task,
            "exemplars": settings.method != "base-zs",
            "region_fit": bool(record.regions and record.regions.fit),
            "nouns": settings.method == "pass-vocab",
        }
        query = _REGION_METHOD_IMAGES.format(visible=record.visible_images)
        return get_digests(catalog.sql(query, parameters))
    views = views or load_task_views(catalog, record)
    digests = {digest for view in views for digest in get_digests(view.images)}
    fit_shard = catalog.snapshot.fits.get(grounding_fit(settings.task))
    uses_outliner = settings.preset == "lite" and not settings.from_run
    if fit_shard and (settings.method == "grounded" or uses_outliner):
        digests |= read_grounding_digests(catalog, settings.task, fit_shard)
    return digests


def read_training_digests(run: RunFolder, catalog: Catalog) -> set[str]:
    """Of the run's images and its `--from` ancestors'.

    A run of 0.1.0 recorded none, so its snapshot is looked for in `catalog`, then in its own.
    """
    if run.digests_file.exists():
        return set(run.digests_file.read_text().split())
    record, digests = run.record(), set[str]()
    for root in (catalog.store.root, record.settings.catalog):
        with suppress(CatalogError):
            digests = collect_digests(Catalog(root, record.snapshot), record)
            break
    else:
        note(f"{run.path} lists no training images and its snapshot is gone, so none is checked.")
    if (path := record.settings.from_run) and not record.settings.scores_regions:
        # A sequence's tasks are siblings, wherever it has been moved.
        for parent in map(RunFolder, (path, run.path.parent / path.name)):
            if parent.finished and parent.record().settings.task < record.settings.task:
                return digests | read_training_digests(parent, catalog)
        note(f"{run.path} started from {path}, which is gone, so its images are not checked.")
    return digests


def check_not_trained_on(run: RunFolder, catalog: Catalog, scored_images: pa.Table) -> None:
    if overlap := find_overlap(scored_images, read_training_digests(run, catalog)):
        raise RunError(
            f"{run.path}, or a run that it started from, was trained on {len(overlap):,} of the "
            f"{len(scored_images):,} images to score: {examples(overlap)}. Take them out of the "
            "scored subset, or train again on this snapshot. "
            + catalog.advise_snapshot(run.record().snapshot)
        )
