"""`owod evaluate`: score runs, detections files, or detections held in memory."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.catalog import Catalog
from data_catalog.outputs import OutputFile
from schemas.errors import RunError, SettingsError
from schemas.evaluate_settings import EvaluateSettings
from trainer.evaluation.detections import (
    Detections,
    check_detections,
    detections_table,
    read_detections,
)
from trainer.evaluation.ground_truth import GroundTruth
from trainer.evaluation.metrics import Evaluation, mean, score
from trainer.evaluation.scores import HEADLINES, Scores
from trainer.run_folder import RunFolder
from trainer.training_data import check_not_trained_on

type InMemory = pa.Table | Iterable[Mapping[str, Any]]


def evaluate(settings: EvaluateSettings, in_memory: InMemory | None = None) -> list[Scores]:
    if bool(settings.run or settings.detections) == (in_memory is not None):
        raise SettingsError("Say what to score: give either --run or --detections.")
    if not (settings.task or settings.run):
        raise SettingsError("Say which task the detections are for, with --task N.")
    if settings.report:
        OutputFile(settings.report, "evaluate", "--report")  # raises before any costly work
    catalog = None
    if settings.dataset and settings.split:
        truth = GroundTruth.from_dataset(
            settings.dataset, settings.split, settings.image_lists, settings.format
        )
    elif settings.catalog:
        catalog = Catalog(settings.catalog, settings.snapshot)
        truth = GroundTruth.from_catalog(catalog)

    evaluations = []
    for number, source in enumerate(settings.run or settings.detections or [Path("detections")]):
        task = settings.task[number] if settings.task else None
        if settings.run and catalog:
            task, table = _detect(RunFolder(source), task, catalog, truth, settings.device)
        elif in_memory is None:
            table = read_detections(source)
        else:
            table = (
                in_memory
                if isinstance(in_memory, pa.Table)
                else detections_table(in_memory, source)
            )
        assert task is not None
        detections = check_detections(table, truth, task, source, settings.category_ids)
        del table  # as large as all that follows
        evaluations.append(_score_fully(truth, detections, task, settings))
    if settings.report:
        from trainer.evaluation.report import write_report

        write_report(settings.report, evaluations)
    return [evaluation.scores for evaluation in evaluations]


def _detect(
    run: RunFolder, task: int | None, catalog: Catalog, truth: GroundTruth, device: str
) -> tuple[int, pa.Table]:
    record = run.record()
    trained = record.settings.task
    if task not in (None, trained):
        raise RunError(f"{run.path} was trained for task {trained}. Use --task {trained}.")
    if record.classes != [entry.label for entry in truth.split.known(trained)]:
        raise RunError(
            f"{run.path} knows other classes than task {trained} of {truth.split.name}. "
            + catalog.advise_snapshot(record.snapshot)
        )
    check_not_trained_on(run, catalog, truth.images)
    from trainer.inference import detect_in_catalog

    return trained, detect_in_catalog(run, catalog, truth.images, device)


def _score_fully(
    truth: GroundTruth, detections: Detections, task: int, settings: EvaluateSettings
) -> Evaluation:
    """With COCO's AP if asked for, and with a row for each domain if the images have any."""

    def measure(truth: GroundTruth, detections: Detections) -> Evaluation:
        evaluation = score(truth, detections, task, settings.protocol, settings.ap_rule)
        if not settings.coco_ap:
            return evaluation
        from trainer.evaluation.coco_ap import coco_ap

        scores = replace(evaluation.scores, coco_ap=coco_ap(truth, detections, task))
        return evaluation._replace(scores=scores)

    whole, domains = measure(truth, detections), {}
    for domain in sorted(pc.unique(truth.images["domain"].drop_null()).to_pylist()):
        chosen = pc.equal(truth.images["domain"], domain).fill_null(False).to_numpy()
        part = replace(
            truth,
            images=truth.images.filter(chosen),
            boxes=truth.boxes.filter(chosen[truth.box_images]),
        )
        found = detections.take(np.flatnonzero(chosen[detections.images]))
        scores = measure(part, found._replace(images=(chosen.cumsum() - 1)[found.images])).scores
        domains[domain] = {name: getattr(scores, name) for name in HEADLINES}
    if domains:
        domains["mean"] = {name: mean(row[name] for row in domains.values()) for name in HEADLINES}
    return whole._replace(scores=replace(whole.scores, domains=domains))
