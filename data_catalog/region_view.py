"""All that PASS and its rivals may see of one task."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.catalog import Catalog
from data_catalog.files import digest_bytes, digest_json
from data_catalog.task_view import positions, text_vectors
from data_catalog.visibility import VISIBLE_IMAGES
from schemas.class_names import class_key
from schemas.errors import CatalogError, examples
from schemas.snapshot import RegionSource
from schemas.tables import TEXT
from schemas.train_settings import TrainSettings


@dataclass(frozen=True)
class RegionView:
    """What the method does not read is empty."""

    source: RegionSource
    class_vectors: np.ndarray  # [K, T] of their names
    exemplars: np.ndarray  # [M, T]
    labels: np.ndarray  # [M]
    attributes: pa.Table  # category, value
    attribute_vectors: np.ndarray  # [N, T]
    words: list[str]  # those that stand for unknown objects
    word_vectors: np.ndarray  # [V, T]
    nouns: int  # how many of the last `words` come from captions

    def digest(self) -> str:
        arrays = [value for value in vars(self).values() if isinstance(value, np.ndarray)]
        return digest_json([digest_bytes(array.tobytes()) for array in arrays])


def region_source(catalog: Catalog, preset: str) -> RegionSource:
    wanted, made = (
        "lite" if preset == "lite" else "owlvit",
        catalog.snapshot.settings.get("regions"),
    )
    if made != wanted:
        raise CatalogError(
            f"--preset {preset} reads {wanted} regions, and {catalog.store.root} has "
            f"{made or 'no'} regions. Run:\n  {catalog.prepare_command(regions=wanted)}"
        )
    snapshot = catalog.snapshot
    return RegionSource(
        backend=wanted, text=snapshot.models["text"], fit=snapshot.fits.get("regions")
    )


def region_view(
    catalog: Catalog, settings: TrainSettings, visible: str = VISIBLE_IMAGES
) -> RegionView:
    """`visible` is a subquery from `data_catalog.visibility`."""
    source, known = region_source(catalog, settings.preset), catalog.split.known(settings.task)
    classes = pa.array([entry.label for entry in known], TEXT)
    class_vectors = text_vectors(catalog, "name", pa.array([e.words for e in known], TEXT))

    exemplars = catalog.table("exemplars").filter(pc.field("label").isin(classes))
    if settings.method == "base-zs":
        exemplars = exemplars[:0]
    elif without := sorted(set(classes.to_pylist()) - set(exemplars["label"].to_pylist())):
        raise CatalogError(
            f"There is no exemplar of {examples(without)}. Label some in training photos, or list "
            "them in few_shot_data.json, and prepare again. `owod status` counts those dropped."
        )

    attributes = catalog.table("attributes").filter(~pc.field("junk"))
    if settings.method.startswith("base"):
        attributes = attributes[:0]
    elif not len(attributes):
        raise CatalogError(
            f"--method {settings.method} needs attributes. `owod attributes` writes a file. Then:\n"
            f"  {catalog.prepare_command(attributes='FILE')}"
        )

    parts = _unknown_words(catalog, settings, visible)
    width = class_vectors.shape[1]
    return RegionView(
        source=source,
        class_vectors=class_vectors,
        exemplars=pc.list_flatten(exemplars["vector"]).to_numpy().reshape(-1, width).copy(),
        labels=positions(exemplars["label"], classes),
        attributes=attributes.select(["category", "value"]),
        attribute_vectors=text_vectors(catalog, "attribute", attributes["text"]),
        words=[word for words in parts.values() for word in words],
        word_vectors=np.vstack(
            [text_vectors(catalog, k, pa.array(w, TEXT)) for k, w in parts.items()]
        ),
        nouns=len(parts.get("noun", ())),
    )


def _unknown_words(catalog: Catalog, settings: TrainSettings, visible: str) -> dict[str, list[str]]:
    """By the kind of their embeddings."""

    def column(query: str, *parameters: object) -> list[str]:
        return catalog.sql(query, parameters).column(0).to_pylist()

    lexicon = "SELECT text FROM text_embeddings WHERE kind = 'word' ORDER BY 1"
    if settings.method == "pass-vocab":
        nouns = f"""SELECT DISTINCT noun FROM novel_nouns JOIN {visible} USING (task, image_id)
                    WHERE task = ? ORDER BY 1"""
        return {"word": column(lexicon), "noun": column(nouns, settings.task)}
    chosen = {"base-zs": settings.attributes.names, "base-fs": "object"}.get(settings.method)
    if chosen in (None, "object"):
        return {"name": ["object"] if chosen else []}
    if chosen == "ground-truth":  # an oracle, and the one place where later names are read
        return {"name": column("SELECT words FROM classes WHERE task > ?", settings.task)}
    names = column("SELECT name FROM name_lists WHERE list = ?", chosen)
    if not names:
        raise CatalogError(
            f"The catalog has no {chosen} names. Prepare it with an --image-lists folder that "
            "holds RWD's unknown_classnames files."
        )
    known = {class_key(entry.words) for entry in catalog.split.known(settings.task)}
    return {"name": [name for name in names if class_key(name) not in known]}
