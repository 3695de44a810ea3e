"""Running any finished run, on a catalog's images or on photos."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import torch

from data_catalog.catalog import Catalog
from data_catalog.photos import Photo
from data_catalog.task_view import matrix
from schemas.class_names import UNKNOWN
from schemas.progress import progress
from trainer.attributes.runner import RegionRunner
from trainer.box_runner import BoxRunner
from trainer.display import choose_thresholds
from trainer.postprocess import Detected
from trainer.pretrained import check_local_model
from trainer.run_folder import RunFolder, RunRecord
from trainer.weights import load_tensors, save_tensors

_THRESHOLD_IMAGES = 64


class Runner(Protocol):
    """Both methods give each image's place with its detections, in any order."""

    record: RunRecord

    def on_catalog(self, catalog: Catalog, images: pa.Table) -> Iterator[tuple[int, Detected]]: ...

    def on_photos(
        self, photos: Sequence[Photo], sizes: np.ndarray
    ) -> Iterator[tuple[int, Detected]]: ...


def load_runner(run: RunFolder, weights: dict[str, Any], device: str) -> Runner:
    """Refuses a run whose local model has changed, even if cached outputs stand in for it."""
    record = run.record()
    models = [record.features.model] if record.features else []
    models += [record.regions.text] if record.regions and not record.regions.fit else []
    for model in models:
        if Path(model.name).is_dir():  # a missing one is reported if it has to be loaded
            check_local_model(model)
    return _build_runner(run, weights, device)


def _build_runner(run: RunFolder, weights: dict[str, Any], device: str) -> Runner:
    kind = RegionRunner if run.record().settings.scores_regions else BoxRunner
    return kind(run, weights, device)


def finish(
    run: RunFolder,
    weights: dict[str, Any],
    catalog: Catalog,
    images: pa.Table,
    objects: float,
    device: str,
) -> None:
    """Save the model, with thresholds from a sample of `images`, which hold `objects` each."""
    runner = _build_runner(run, weights, device)
    sample = images.take(np.random.default_rng(0).permutation(len(images))[:_THRESHOLD_IMAGES])
    found = [detected.found for _, detected in runner.on_catalog(catalog, sample)]
    thresholds = choose_thresholds(found, len(runner.record.classes), objects)
    save_tensors(run.model_file, weights | {"thresholds": thresholds})
    run.checkpoint_file.unlink(missing_ok=True)


def in_order(
    results: Iterable[tuple[int, Detected]], count: int, hidden: bool = False
) -> list[Detected]:
    by_place = {}
    with progress("detect", count, "images", hidden=hidden) as bar:
        for place, detected in results:
            by_place[place] = detected
            bar.update()
    return [by_place[place] for place in range(count)]


def detect_in_catalog(run: RunFolder, catalog: Catalog, images: pa.Table, device: str) -> pa.Table:
    """Rows of the `images` table -> detections (image_id, label, score, bbox)."""
    run.finished_record()
    runner = load_runner(run, load_tensors(run.model_file), device)
    found = [each.found for each in in_order(runner.on_catalog(catalog, images), len(images))]
    owners = images.take(np.repeat(np.arange(len(images)), [len(f.scores) for f in found]))
    corners, scores, labels, _ = (torch.cat(parts).numpy() for parts in zip(*found, strict=True))
    corners = corners.astype(np.float64) * matrix(owners, "width", "height", "width", "height")
    corners[:, 2:] -= corners[:, :2]
    return pa.table(
        {
            "image_id": owners["image_id"],
            "label": pa.array([*runner.record.classes, UNKNOWN]).take(labels),
            "score": scores.astype(np.float64),
            "bbox": pa.FixedSizeListArray.from_arrays(corners.ravel(), 4),
        }
    )
