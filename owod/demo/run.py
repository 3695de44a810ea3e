"""The demo's steps, through the same functions that users call."""

import sys
from pathlib import Path

from PIL import Image

from data_catalog.catalog import Catalog
from data_catalog.drawing import UNKNOWN_COLOUR, Mark, contact_sheet, draw_marks
from data_catalog.export import write_rows
from data_catalog.outputs import OutputDirectory
from data_catalog.photos import decode_image, open_photo
from data_catalog.store import Store
from owod import api, printing
from owod.demo.scenes import TASKS, generate_scenes
from schemas.errors import OutputError, examples
from schemas.progress import note
from schemas.tables import to_rows

_SCENES = {"train": 240, "val": 40}
_TRAINING: dict = {"schedule": {"epochs": 8}, "model": {"queries": 15, "outlines": 15}}
_SHOWN_SCENES = 6
_DETECTIONS_NAME, _GROUNDED_NAME = "detections.png", "grounded.png"

_NEXT = """On your own data:
  owod init DATASET
  owod prepare --config owod.toml
  owod train --config owod.toml
  owod predict PHOTOS --config owod.toml"""


def run_demo(out: Path) -> None:
    scenes, catalog_path, run_path = out / "scenes", out / "catalog", out / "run"
    output = OutputDirectory(out, "demo")
    output.check_files([_DETECTIONS_NAME, _GROUNDED_NAME])
    _require_demo_catalog(catalog_path, scenes)
    output.claim_directory()
    note(f"Generating {sum(_SCENES.values())} scenes in {scenes}.")
    generate_scenes(scenes, _SCENES)
    grounded: dict = {"ground": True, "backbone": {"size": 224}}
    api.prepare(scenes, catalog=catalog_path, split=scenes / "split.toml", **grounded)
    api.train(catalog=catalog_path, out=run_path, **_TRAINING)
    scores = api.evaluate(catalog=catalog_path, run=run_path)
    catalog = api.open_catalog(catalog_path)
    for name, image in (
        (_DETECTIONS_NAME, _draw_detections(run_path, catalog)),
        (_GROUNDED_NAME, _draw_grounded(catalog)),
    ):
        with output.open_file(name) as stream:
            image.save(stream, "PNG")

    print("\nThese are generated drawings, not photos: the scores say nothing about real data.")
    print(f"Labelled: {', '.join(TASKS[0])}. Hidden: {', '.join(TASKS[1])}.")
    print("\nThe captions' nouns. Those that are kept are the novel nouns:\n")
    nouns = catalog.sql("""
        SELECT noun, count(*) AS images, kept, reason, known_class FROM noun_decisions
        WHERE task = 1 GROUP BY ALL ORDER BY kept DESC, reason, noun""")
    write_rows(nouns, sys.stdout, "table")
    print()
    printing.show_scores(scores, details=False)
    print(f"Where those nouns were found, with no label: {out / _GROUNDED_NAME}")
    print(f"Detections, with unknowns in orange: {out / _DETECTIONS_NAME}\n\n{_NEXT}")


def _require_demo_catalog(catalog_path: Path, scenes: Path) -> None:
    """Raise if the user has prepared another dataset into the demo's catalog."""
    if Store(catalog_path).latest():
        datasets = Catalog(catalog_path).snapshot.settings["datasets"]
        if [Path(dataset).resolve() for dataset in datasets] != [scenes.resolve()]:
            raise OutputError(
                f"The latest snapshot of {catalog_path} is of {examples(datasets)}, not of the "
                "demo's scenes. Choose another --out."
            )


def _draw_detections(run: Path, catalog: Catalog) -> Image.Image:
    from trainer.predict import draw
    from trainer.prediction import Detector

    query = "SELECT path FROM images WHERE subset = 'val' ORDER BY image_id LIMIT ?"
    photos = list(map(decode_image, catalog.sql(query, [_SHOWN_SCENES])["path"].to_pylist()))
    found = Detector.load(run)([photo.image for photo in photos])
    pictures = [draw(*pair, side=360) for pair in zip(photos, found, strict=True)]
    return contact_sheet(pictures, columns=3)


def _draw_grounded(catalog: Catalog) -> Image.Image:
    scenes = catalog.sql(
        """SELECT path, list({corners: [x1, y1, x2, y2], noun: noun} ORDER BY score) AS found
           FROM grounded_boxes JOIN images USING (image_id)
           WHERE task = 1 GROUP BY path ORDER BY path LIMIT ?""",
        [_SHOWN_SCENES],
    )
    pictures = [
        draw_marks(
            open_photo(photo),
            [Mark(box["corners"], box["noun"], UNKNOWN_COLOUR) for box in found],
            360,
        )
        for photo, found in to_rows(scenes, "path", "found")
    ]
    return contact_sheet(pictures, columns=3)
