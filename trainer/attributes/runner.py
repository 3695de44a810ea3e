"""Running a finished PASS, FOMO or baseline run."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from data_catalog.catalog import Catalog
from data_catalog.photos import Photo
from data_catalog.region_view import region_source
from schemas.errors import CatalogError, RunError
from schemas.tables import to_rows
from trainer.attributes import scoring
from trainer.attributes.fit_pass import Chosen
from trainer.model.detector import Candidates
from trainer.patch_encoder import FreshFeatures, PatchEncoder
from trainer.postprocess import Detected, Found, select_detections
from trainer.regions.base import Backend, Regions, load_backend
from trainer.run_folder import RunFolder

_WORDS = 3


class RegionRunner:
    def __init__(self, run: RunFolder, weights: dict[str, Any], device: str) -> None:
        self.run, self.record, self.weights, self.device = run, run.record(), weights, device
        self.chosen = Chosen(**weights["chosen"]) if "chosen" in weights else None
        self.vocabulary = (
            scoring.Vocabulary(**weights["vocabulary"]) if "vocabulary" in weights else None
        )

    def on_catalog(self, catalog: Catalog, images: pa.Table) -> Iterator[tuple[int, Detected]]:
        made, needed = region_source(catalog, self.record.settings.preset), self.record.regions
        if not needed or (made.text.revision, made.fit) != (needed.text.revision, needed.fit):
            raise RunError(
                f"{self.run.path} was fitted to embeddings from another model than this snapshot's "
                f"regions. {catalog.advise_snapshot(self.record.snapshot)} Or train again."
            )
        index = catalog.table("regions")
        places = index.take(pc.index_in(images["image_id"], index["image_id"]))
        if places["shard"].null_count:
            raise CatalogError(f"{places['shard'].null_count} of the scored images have no photo.")
        read = cache(catalog.store.read)
        return self._detect(
            Regions.from_row(read(s), row) for s, row in to_rows(places, "shard", "row")
        )

    def on_photos(
        self, photos: Sequence[Photo], sizes: np.ndarray
    ) -> Iterator[tuple[int, Detected]]:
        backend, encoder = self.models
        return self._detect(
            backend.regions(photos, FreshFeatures(encoder, photos) if encoder else None)
        )

    @cached_property
    def models(self) -> tuple[Backend, PatchEncoder | None]:
        source, layout = self.record.regions, self.record.features
        assert source
        backend = load_backend(source, layout, self.weights["regions"], self.device)
        return backend, PatchEncoder(layout, self.device, "auto") if layout else None

    @torch.inference_mode()
    def _detect(self, images: Iterable[Regions]) -> Iterator[tuple[int, Detected]]:
        for place, regions in enumerate(images):
            found = self.found_in(regions)
            embeddings, attributes = regions.embeddings[found.queries], None
            if self.chosen:
                support = embeddings @ self.weights["meanings"].T * self.chosen.relevance
                attributes = _best(support, self.weights["attributes"])
            names = self._names(embeddings)
            if names:
                is_unknown = (found.labels == len(self.record.classes)).tolist()
                names = [words * wanted for words, wanted in zip(names, is_unknown, strict=True)]
            yield place, Detected(found, names, attributes)

    def found_in(self, regions: Regions) -> Found:
        known, unknown = self._score(regions)
        known, unknown = known * regions.known_prior[:, None], unknown * regions.unknown_prior
        parts = (known, regions.boxes, unknown[:, None], regions.boxes, regions.embeddings)
        candidates = Candidates(*(part[None] for part in parts))
        return select_detections(candidates, torch.ones(1, 2), self.record.settings.detections)[0]

    def _score(self, regions: Regions) -> scoring.Scored:
        if self.chosen is None:
            return scoring.score_queries(regions, self.weights["classes"], self.weights["others"])
        if self.record.settings.method == "fomo":
            return scoring.score_fomo(regions, self.chosen)
        return scoring.score_pass(regions, self.chosen, self.vocabulary)

    def _names(self, embeddings: Tensor) -> list[list[str]] | None:
        words = self.weights.get("words", [])
        if self.vocabulary:
            return _best(self.vocabulary.votes(embeddings) * self.vocabulary.novelty, words)
        return _best(embeddings @ self.weights["others"].T, words) if len(words) > 1 else None


def _best(support: Tensor, texts: list[str]) -> list[list[str]]:
    return [
        [texts[i] for i in row] for row in support.topk(min(_WORDS, len(texts))).indices.tolist()
    ]
