"""Fitting any of the region methods, which takes seconds, into a run's weights."""

from typing import Any

import pyarrow as pa
import torch

from data_catalog.region_view import RegionView
from schemas.train_settings import TrainSettings
from trainer.attributes.fit_fomo import class_means, fit_fomo
from trainer.attributes.fit_pass import fit_pass
from trainer.attributes.scoring import Vocabulary


def fit_method(view: RegionView, settings: TrainSettings) -> dict[str, Any]:
    torch.manual_seed(settings.seed)
    arrays = (
        view.class_vectors,
        view.exemplars,
        view.labels,
        view.attribute_vectors,
        view.word_vectors,
    )
    classes, exemplars, labels, pool, words = map(torch.from_numpy, arrays)
    if settings.method.startswith("base"):
        few_shot = settings.method == "base-fs"
        known = class_means(exemplars, labels) if few_shot else classes
        return {"classes": known, "others": words, "words": view.words}

    fit = fit_fomo if settings.method == "fomo" else fit_pass
    chosen = fit(exemplars, labels, pool, settings.attributes)
    kept = view.attributes.take(chosen.rows.numpy()).to_pylist()
    # Tuning moves an attribute away from its words, so explanations use those as they were.
    meanings = pool[chosen.rows]
    weights: dict[str, Any] = {
        "chosen": chosen._asdict(),
        "attributes": [f"{row['category']} is {row['value']}" for row in kept],
        "meanings": torch.nn.functional.normalize(meanings - pool.mean(0)),
    }
    if settings.method == "pass-vocab":
        vocabulary = Vocabulary.fit(words, view.nouns, classes, exemplars, labels)
        weights |= {"vocabulary": vocabulary._asdict(), "words": view.words}
    return weights


def kept_attributes(view: RegionView, weights: dict[str, Any], classes: list[str]) -> pa.Table:
    """Each with its relevance, and the class that it speaks most for."""
    chosen = weights["chosen"]
    strongest, best = (chosen["weights"] * chosen["relevance"][:, None]).max(1)
    table = view.attributes.take(chosen["rows"].numpy())
    table = table.append_column(
        "relevance", [chosen["relevance"].double().round(decimals=3).numpy()]
    )
    table = table.append_column("class", pa.array(classes).take(best.numpy()))
    table = table.append_column("weight", [strongest.double().round(decimals=4).numpy()])
    return table.sort_by([("class", "ascending"), ("weight", "descending")])
