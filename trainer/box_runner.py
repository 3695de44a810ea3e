"""Running a finished TGOOD or grounded detector."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from data_catalog.cached_features import cached_features
from data_catalog.catalog import Catalog
from data_catalog.photos import Photo, check_present
from data_catalog.task_view import matrix
from schemas.errors import RunError
from trainer.feeds import STRIDE, FeatureFeed, Feed, PhotoFeed, read_ahead
from trainer.hardware import autocast, choose_device
from trainer.naming import Namer
from trainer.networks import build_detector
from trainer.patch_encoder import FreshFeatures, PatchEncoder
from trainer.postprocess import Detected, select_detections
from trainer.run_folder import RunFolder

_NAMES = 3


class BoxRunner:
    def __init__(self, run: RunFolder, weights: dict[str, Any], device: str) -> None:
        self.run, self.record = run, run.record()
        self.device, self.precision = choose_device(device), self.record.settings.precision
        self.detector = build_detector(self.record).eval()
        self.detector.load_state_dict(weights["detector"])
        self.detector.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.namer = (
            Namer.restored(weights["names"], weights["namer"]) if "namer" in weights else None
        )
        self.budget, settings = self.record.settings.detections, self.record.settings
        if (settings.method, settings.unknowns.source) == ("tgood", "none"):
            self.budget = self.budget.model_copy(update={"unknown": 0})

    def on_catalog(self, catalog: Catalog, images: pa.Table) -> Iterator[tuple[int, Detected]]:
        needed = self.record.features
        if needed is None:
            check_present(images["path"], catalog.prepare_command())
            return self.on_photos(images["path"].to_pylist(), matrix(images, "width", "height"))
        features = cached_features(catalog, images["image_id"])
        if not features.layout.equals(needed):
            raise RunError(
                f"{self.run.path} was trained on {needed.model.name} at {needed.size} pixels, and "
                f"this snapshot has other features. {catalog.advise_snapshot(self.record.snapshot)}"
            )
        return self._detect(FeatureFeed(features))

    def on_photos(
        self, photos: Sequence[Photo], sizes: np.ndarray
    ) -> Iterator[tuple[int, Detected]]:
        if self.record.features is None:
            return self._detect(PhotoFeed(photos, sizes, self.record.settings.photos))
        return self._detect(FeatureFeed(FreshFeatures(self.encoder, photos)))

    @cached_property
    def encoder(self) -> PatchEncoder:
        assert self.record.features
        return PatchEncoder(self.record.features, str(self.device), "auto")

    @torch.inference_mode()
    def _detect(self, feed: Feed) -> Iterator[tuple[int, Detected]]:
        """A batch holds one padded size, so that no image's result depends on the others."""
        sizes, flips = feed.draw(np.arange(len(feed.wide)), None)
        lite = self.record.features is not None
        most = 16 if self.device.type == "cuda" else 8 if lite else 1

        def canvas(image: int) -> list[int]:
            return (-(-sizes[image] // STRIDE)).tolist()

        groups = [
            np.array([*rows]) for _, rows in groupby(sorted(range(len(sizes)), key=canvas), canvas)
        ]
        batches = [rows[at : at + most] for rows in groups for at in range(0, len(rows), most)]
        for rows, read in zip(batches, read_ahead(feed.read, batches), strict=True):
            inputs = feed.place(read, sizes[rows], flips[rows], sizes[rows].max(0), self.device)
            extent = torch.from_numpy(sizes[rows]).to(self.device).float()
            with autocast(self.device, "fp32" if lite else self.precision):
                candidates = self.detector.candidates(inputs, extent)
            chosen = select_detections(candidates, extent, self.budget)
            for row, found, features in zip(rows, chosen, candidates.features, strict=True):
                names: list[list[str]] = [[] for _ in found.scores]
                if self.namer:
                    unknown = (found.labels == len(self.record.classes)).nonzero()[:, 0]
                    likeliest = self.namer.likeliest(features.cpu()[found.queries[unknown]], _NAMES)
                    for place, nouns in zip(unknown, likeliest, strict=True):
                        names[place] = nouns
                yield int(row), Detected(found, names=names)
