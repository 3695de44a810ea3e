"""Building the audit page and its thumbnails from a snapshot."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from data_catalog.catalog import Catalog
from data_catalog.outputs import OutputDirectory
from data_catalog.pages import as_jpeg, template
from data_catalog.photos import open_photo
from data_catalog.task_view import CORNERS, matrix
from schemas.errors import CatalogError, ImageError
from schemas.progress import progress
from schemas.reasons import EXPLANATIONS, Reason

MAX_CAPTIONS = 2_000_000  # a browser's strings end at about 500 MB
ASSETS = ("audit.css", "audit.js", "search.js", "cards.js")
_THUMBNAIL_SIDE = 640
_PAGE_NAME = "index.html"


def check_audit_directory(path: Path) -> OutputDirectory:
    output = OutputDirectory(path, "audit")
    output.check_files([*ASSETS, _PAGE_NAME])
    return output


class AuditPage:
    def __init__(self, catalog: Catalog, where: str | None = None) -> None:
        """`where` is an SQL condition on `images`, to audit only some of them."""
        self.catalog = catalog
        self.images = catalog.sql(f"FROM images WHERE {where or 'true'} ORDER BY image_id")
        self._data = _as_json(self._gather())

    def html(self, editing: dict[str, Any] | None = None) -> str:
        """`editing` is what a live page needs to send corrections."""
        return template("data_catalog.audit", "audit.html").render(
            snapshot=self.catalog.snapshot, data=self._data, editing=_as_json(editing)
        )

    def thumbnail(self, number: int) -> bytes | None:
        """Photos are asked for by row number, so no request can name a file."""
        path = self.images["path"][number].as_py() if number < len(self.images) else None
        try:
            photo = open_photo(path or "", at_least=_THUMBNAIL_SIDE)
        except ImageError:
            return None
        photo.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        return as_jpeg(photo)

    def write_copy(self, folder: Path) -> Path:
        """A read-only copy that opens from disk and names no local path."""
        output = check_audit_directory(folder)
        indices = np.flatnonzero(self.images["path"].is_valid().to_numpy()).tolist()
        # An earlier copy may have held photos that this one is meant to leave out.
        existing_names = {f"photos/{path.name}" for path in folder.glob("photos/*.jpg")}
        stale_names = set(filter(output.is_own_file, existing_names))
        output.check_files((existing_names - stale_names) & {f"photos/{i}.jpg" for i in indices})
        for name in stale_names:
            (folder / name).unlink()
        for name in ASSETS:
            output.write_bytes(name, Path(__file__).with_name(name).read_bytes())

        def write_thumbnail(index: int) -> None:
            if content := self.thumbnail(index):
                output.write_bytes(f"photos/{index}.jpg", content, fsync=False)

        with ThreadPoolExecutor() as pool, progress("copy", len(indices), "photos") as bar:
            for _ in pool.map(write_thumbnail, indices):
                bar.update()
        output.write_bytes(_PAGE_NAME, self.html().encode())
        return folder / _PAGE_NAME

    def _gather(self) -> dict[str, Any]:
        """Columns, not rows. `starts[i]` is where the children of parent i begin."""
        catalog, ids = self.catalog, self.images["image_id"]
        captions, caption_starts = _children(catalog.table("captions"), "image_id", ids)
        if len(captions) > MAX_CAPTIONS:
            raise CatalogError(
                f"The page holds up to {MAX_CAPTIONS:,} captions, and there are {len(captions):,}. "
                'Choose images with --where, such as --where "hash(image_id) % 10 = 0".'
            )
        mentions, mention_starts = _children(
            catalog.table("mentions"), "caption_id", captions["caption_id"]
        )
        labels = pa.array([entry.label for entry in catalog.split.classes])
        boxes = catalog.table("boxes").filter(pc.field("label").isin(labels))
        boxes, box_starts = _children(boxes, "image_id", ids)
        grounded, grounded_starts = _children(catalog.table("grounded_boxes"), "image_id", ids)
        nouns = mentions["noun"].unique().sort()
        vocabulary, reasons = catalog.table("vocabulary"), pa.array([r.value for r in Reason])
        decisions = []
        for task in catalog.split.tasks:
            rows = vocabulary.filter(pc.field("task") == task)
            rows = rows.take(pc.index_in(nouns, rows["noun"]))
            decisions.append(
                {"reason": pc.index_in(rows["reason"], reasons), "knownClass": rows["known_class"]}
            )
        return {
            "classes": [entry._asdict() for entry in catalog.split.classes],
            "reasons": [{"name": r, "kept": r.kept, "about": EXPLANATIONS[r]} for r in Reason],
            "quality": catalog.sql("FROM noun_quality ORDER BY task").to_pylist(),
            "nouns": nouns,
            "decisions": decisions,
            "images": {
                **{name: self.images[name] for name in ("image_id", "subset", "width", "height")},
                "hasPhoto": self.images["path"].is_valid(),
            },
            "captions": {
                "starts": caption_starts,
                "text": captions["caption"],
                "source": _encoded(captions["source"]),
                "flag": _encoded(captions["flag"]),
            },
            "mentions": {
                "starts": mention_starts,
                "noun": pc.index_in(mentions["noun"], nouns),
                "from": mentions["start"],
                "to": mentions["stop"],
            },
            "boxes": {
                "starts": box_starts,
                "label": pc.index_in(boxes["label"], labels),
                "corners": _corners(boxes),
            },
            "grounding": catalog.sql("FROM grounding_quality ORDER BY task").to_pylist(),
            "grounded": {
                "starts": grounded_starts,
                "task": grounded["task"],
                "noun": pc.index_in(grounded["noun"], nouns),
                "percent": (100 * grounded["score"].to_numpy()).round().astype(int),
                "corners": _corners(grounded),
            },
        }


def _children(rows: pa.Table, key: str, parents: pa.ChunkedArray) -> tuple[pa.Table, np.ndarray]:
    places = pc.index_in(rows[key], parents)
    order = pc.sort_indices(places)[: len(places) - places.null_count]
    return rows.take(order), np.searchsorted(places.take(order), np.arange(len(parents) + 1))


def _corners(boxes: pa.Table) -> np.ndarray:
    return matrix(boxes, *CORNERS).round().astype(int).ravel()


def _encoded(column: pa.ChunkedArray) -> dict[str, pa.Array]:
    encoded = column.combine_chunks().dictionary_encode()
    return {"names": encoded.dictionary, "index": encoded.indices}


def _as_json(value: Any) -> Markup:
    def listed(array: Any) -> list:
        return array.tolist() if isinstance(array, np.ndarray) else array.to_pylist()

    text = json.dumps(value, default=listed, separators=(",", ":"))
    return Markup(text.replace("<", "\\u003c"))  # so that no caption can end the script element
