"""All that one task's training may see. Labels and names of later classes are not in it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.catalog import Catalog
from data_catalog.files import digest_bytes, digest_json
from data_catalog.visibility import VISIBLE_IMAGES
from schemas.errors import CatalogError
from schemas.tables import TEXT

CORNERS = ("x1", "y1", "x2", "y2")
_FRACTIONS = "x1 / width AS x1, y1 / height AS y1, x2 / width AS x2, y2 / height AS y2"


@dataclass(frozen=True)
class Ragged:
    """A list per image, stored flat."""

    values: np.ndarray
    offsets: np.ndarray  # [images + 1]

    def __getitem__(self, image: int) -> np.ndarray:
        return self.values[self.offsets[image] : self.offsets[image + 1]]

    @classmethod
    def of_lists(cls, lists: pa.ChunkedArray, values: np.ndarray) -> "Ragged":
        """`values` stand for the items of `lists`."""
        return cls(values, np.concatenate([[0], pc.list_value_length(lists).to_numpy().cumsum()]))

    @classmethod
    def of_boxes(cls, lists: pa.ChunkedArray) -> "Ragged":
        """From lists of corners, four to a box."""
        flat = cls.of_lists(lists, pc.list_flatten(lists).to_numpy().astype(np.float32))
        return cls(flat.values.reshape(-1, 4), flat.offsets // 4)

    def padded(self, images: np.ndarray, fill: int) -> np.ndarray:
        """[len(images), longest, ...], at least one wide."""
        starts, stops = self.offsets[images], self.offsets[images + 1]
        shape = (len(images), max(1, (stops - starts).max()), *self.values.shape[1:])
        rows = np.full(shape, fill, self.values.dtype)
        for row, start, stop in zip(rows, starts, stops, strict=True):
            row[: stop - start] = self.values[start:stop]
        return rows


@dataclass(frozen=True)
class TaskView:
    classes: list[str]  # known so far, in the split's order
    class_vectors: np.ndarray  # [K, T]
    vocabulary: list[str]  # the novel nouns of all images that the task may see
    noun_vectors: np.ndarray  # [V, T]
    images: pa.Table  # image_id, digest, path, width, height
    boxes: Ragged  # [4] corners, as fractions of the image
    labels: Ragged  # index into `classes`
    nouns: Ragged  # index into `vocabulary`
    grounded: Ragged  # [6] corners as in `boxes`, confidence, index into `vocabulary`

    def digest(self) -> str:
        """Equal for two views that would train the same model."""
        lists = (self.boxes, self.labels, self.nouns, self.grounded)
        arrays = [self.class_vectors, self.noun_vectors]
        arrays += [array for ragged in lists for array in (ragged.values, ragged.offsets)]
        contents = [digest_bytes(array.tobytes()) for array in arrays]
        return digest_json([self.classes, self.images["digest"].to_pylist(), contents])


class TaskData:
    """One task's share of a catalog. No view's choice of images depends on hidden labels."""

    def __init__(
        self, catalog: Catalog, task: int, grounded: bool = False, visible: str = VISIBLE_IMAGES
    ) -> None:
        """`visible` is a subquery from `data_catalog.visibility`."""
        self.catalog, self.task = catalog, task
        self.classes = [entry.label for entry in catalog.split.known(task)]
        self._visible = (
            f"(SELECT images.* FROM images JOIN {visible} USING (image_id) WHERE task = $task)"
        )
        self._images = catalog.sql(
            f"SELECT image_id, digest, path, width, height FROM {self._visible} ORDER BY 1",
            {"task": task},
        )
        self._boxes = self._rows(
            f"label, task, {_FRACTIONS}",
            "boxes JOIN classes USING (label)",
            "task <= $task AND NOT crowd",
        )
        self._nouns = self._rows("noun", "novel_nouns", "task = $task")
        self._grounded = self._rows(
            f"{_FRACTIONS}, score, noun", "grounded_boxes", f"task = $task AND {grounded}"
        )

    def current(self, background_images: bool = False) -> TaskView:
        """The boxes of the task's own classes, on its listed images or else on those with one."""
        boxes = self._boxes.filter(pc.field("task") == self.task)
        chosen = self._listed("train")
        if not len(chosen):
            chosen = (self._images if background_images else boxes)["image_id"]
        return self._view(chosen, boxes)

    def replay(self, per_class: int, seed: int) -> TaskView:
        """Every known class's boxes, on the listed exemplars or else on a draw, as ORE makes it."""
        chosen = self._listed("replay")
        if not len(chosen):
            owners = positions(self._boxes["image_id"], self._images["image_id"])
            labels = positions(self._boxes["label"], pa.array(self.classes, TEXT))
            turns = np.random.default_rng(seed).permutation(len(self._images))[owners]
            order = np.lexsort((turns, labels))
            place_in_class = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
            chosen = self._boxes["image_id"].take(order[place_in_class < per_class])
        return self._view(chosen, self._boxes)

    def _rows(self, columns: str, source: str, condition: str) -> pa.Table:
        return self.catalog.sql(
            f"SELECT image_id, {columns} FROM {source} JOIN {self._visible} USING (image_id) "
            f"WHERE {condition} ORDER BY ALL",
            {"task": self.task},
        )

    def _listed(self, role: str) -> pa.ChunkedArray:
        query = "SELECT image_id FROM task_images WHERE task = ? AND role = ?"
        return self.catalog.sql(query, [self.task, role])["image_id"]

    def _view(self, chosen: pa.ChunkedArray, boxes: pa.Table) -> TaskView:
        images, boxes, nouns, grounded = (
            rows.filter(pc.is_in(rows["image_id"], chosen))
            for rows in (self._images, boxes, self._nouns, self._grounded)
        )
        if not len(boxes):
            raise CatalogError(
                f"{self.catalog.store.root} has no training box of task {self.task}'s classes. "
                "Prepare it from a labelled dataset that has a train subset. With per-task lists, "
                f"name such images in t{self.task}_train.txt."
            )

        def per_image(rows: pa.Table, values: np.ndarray) -> Ragged:
            owners = positions(rows["image_id"], images["image_id"])
            return Ragged(values, np.searchsorted(owners, np.arange(len(images) + 1)))

        classes, vocabulary = pa.array(self.classes, TEXT), pc.unique(self._nouns["noun"]).sort()
        grounded = grounded.append_column("row", [positions(grounded["noun"], vocabulary)])
        return TaskView(
            classes=self.classes,
            class_vectors=text_vectors(self.catalog, "class", classes),
            vocabulary=vocabulary.to_pylist(),
            noun_vectors=text_vectors(self.catalog, "noun", vocabulary),
            images=images,
            boxes=per_image(boxes, matrix(boxes, *CORNERS)),
            labels=per_image(boxes, positions(boxes["label"], classes)),
            nouns=per_image(nouns, positions(nouns["noun"], vocabulary)),
            grounded=per_image(grounded, matrix(grounded, *CORNERS, "score", "row")),
        )


def positions(values: pa.ChunkedArray, among: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.index_in(values, among).to_numpy().astype(np.int64)


def matrix(rows: pa.Table, *columns: str) -> np.ndarray:
    return np.stack([rows[name].to_numpy() for name in columns], axis=1).astype(np.float32)


def text_vectors(catalog: Catalog, kind: str, texts: pa.Array) -> np.ndarray:
    """[len(texts), T]."""
    embeddings = catalog.table("text_embeddings")
    rows = embeddings.filter(pc.field("kind") == kind)
    chosen = rows["vector"].take(pc.index_in(texts, rows["text"]))
    width = len(embeddings["vector"][0])
    return pc.list_flatten(chosen).to_numpy().reshape(len(texts), width).copy()
