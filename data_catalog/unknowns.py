"""`owod unknowns`: the commonest grounded nouns, as the classes to label next."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from data_catalog.catalog import Catalog
from data_catalog.files import write_bytes, write_json
from data_catalog.outputs import require_empty_directory
from data_catalog.pages import data_url, template
from data_catalog.photos import decode_image
from data_catalog.task_view import CORNERS
from schemas.errors import CatalogError, ImageError

_CROPS, _CROP_SIDE, _SOURCE_SIDE = 10, 128, 2048
_PAGE, _ANNOTATIONS = "index.html", "pre-annotations.json"
_SURE = "FROM grounded_boxes JOIN images USING (image_id) WHERE task = $task AND score >= $least"


class Unknowns:
    def __init__(self, catalog: Catalog, task: int, top: int, least_score: float) -> None:
        catalog.split.known(task)
        if not catalog.snapshot.settings.get("ground"):
            raise CatalogError(
                f"{catalog.store.root} has no grounded boxes. Run:\n"
                f"  {catalog.prepare_command(ground=True)}"
            )
        self.catalog, self.task, self._given = catalog, task, {"task": task, "least": least_score}
        self.ranking: pa.Table = catalog.sql(
            f"""SELECT noun, count(DISTINCT image_id) AS images, count(*) AS boxes,
                       round(avg(score), 2) AS confidence
                {_SURE} GROUP BY 1 ORDER BY images DESC, confidence DESC, noun LIMIT $top""",
            self._given | {"top": top},
        )

    @cached_property
    def _boxes(self) -> list[dict[str, Any]]:
        return self.catalog.sql(
            f"SELECT grounded_boxes.*, path, width, height {_SURE} AND noun IN $nouns "
            "ORDER BY score DESC, image_id, x1",
            self._given | {"nouns": self.ranking["noun"].to_pylist() or [""]},
        ).to_pylist()

    def write(self, folder: Path) -> list[Path]:
        """A page of crops, and the boxes as COCO annotations to correct."""
        require_empty_directory(folder)
        write_json(folder / _ANNOTATIONS, self._as_coco())
        rows = self.ranking.to_pylist()
        with ThreadPoolExecutor() as pool:
            for row in rows:
                surest = islice((box for box in self._boxes if box["noun"] == row["noun"]), _CROPS)
                row["crops"] = [crop for crop in pool.map(_crop, surest) if crop]
        page = template("data_catalog", "unknowns.html")
        html = page.render(rows=rows, task=self.task, snapshot=self.catalog.snapshot)
        write_bytes(folder / _PAGE, html.encode())
        return [folder / _PAGE, folder / _ANNOTATIONS]

    def _as_coco(self) -> dict[str, Any]:
        """File names start from the folder that holds all training photos."""
        # What the first and the last path share, all do.
        [ends] = self.catalog.sql(
            "SELECT min(path), max(path) FROM images WHERE subset = 'train'"
        ).to_pylist()
        depth = len(Path(os.path.commonpath(Path(path).parent for path in ends.values())).parts)
        photos = {box["image_id"]: box for box in sorted(self._boxes, key=lambda b: b["image_id"])}
        image_numbers = {image_id: number for number, image_id in enumerate(photos, 1)}
        categories = {noun: n for n, noun in enumerate(self.ranking["noun"].to_pylist(), 1)}
        annotations = []
        for number, box in enumerate(self._boxes, 1):
            x1, y1, x2, y2 = (round(box[name], 1) for name in CORNERS)
            width, height = round(x2 - x1, 1), round(y2 - y1, 1)
            annotations.append({
                "id": number, "image_id": image_numbers[box["image_id"]],
                "category_id": categories[box["noun"]], "bbox": [x1, y1, width, height],
                "area": round(width * height, 2), "iscrowd": 0, "score": round(box["score"], 3),
            })  # fmt: skip
        return {
            "info": {"description": "Model-made boxes, to be checked before they are used."},
            "images": [
                {"id": image_numbers[image_id], "width": photo["width"], "height": photo["height"],
                 "file_name": "/".join(Path(photo["path"]).parts[depth:])}
                for image_id, photo in photos.items()
            ],
            "categories": [{"id": number, "name": noun} for noun, number in categories.items()],
            "annotations": annotations,
        }  # fmt: skip


def _crop(box: dict[str, Any]) -> tuple[str, str] | None:
    try:
        image, (width, _) = decode_image(box["path"], _SOURCE_SIDE)
    except ImageError:  # the dataset has moved
        return None
    x1, y1, x2, y2 = (box[name] * image.width / width for name in CORNERS)
    crop = image.crop((x1, y1, x2 + 1, y2 + 1))
    crop.thumbnail((_CROP_SIDE, _CROP_SIDE))
    return data_url(crop), box["image_id"]
