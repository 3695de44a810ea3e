"""The audit page in Chromium, at the size of COCO's training set. It has no peer."""

import shutil
import tempfile
import time
from pathlib import Path

import pyarrow as pa
from playwright.sync_api import sync_playwright

import owod
from benchmarks.timing import Report, coco_captions, require, run_module, timed
from data_catalog.audit.page import AuditPage
from data_catalog.export import export_rows

_IMAGES, _CAPTIONS_EACH = 120_000, 5
_QUERIES = ("a", "dog", "red fire hydrant", "man frisbee park", "119999", "zzzz")
# From the input event until the browser has drawn the next frame.
_SEARCH = """async (text) => {
  const box = document.getElementById("search"), start = performance.now();
  box.value = text;
  box.dispatchEvent(new Event("input"));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return [(performance.now() - start) / 1000, view.result.found.length];
}"""


def run(dataset: Path) -> Report:
    texts = [row["caption"] for row in coco_captions(dataset)]
    count = _IMAGES * _CAPTIONS_EACH
    ids = [str(number // _CAPTIONS_EACH) for number in range(count)]
    captions = [texts[number % len(texts)] for number in range(count)]
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        export_rows(pa.table({"image_id": ids, "caption": captions}), folder / "captions.parquet")
        run_module(
            "owod",
            "prepare",
            folder / "captions.parquet",
            "--catalog",
            folder / "c",
            "--split",
            "m-owodb",
        )
        catalog = owod.open_catalog(folder / "c")
        building, index = timed(lambda: AuditPage(catalog).write_copy(folder / "page"))
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(index.as_uri())
        page.wait_for_selector("article")
        opening = time.perf_counter() - start
        searches = {query: page.evaluate(_SEARCH, query) for query in _QUERIES}
        dogs = catalog.sql("SELECT DISTINCT image_id FROM captions WHERE caption ILIKE '%dog%'")
        require(searches["dog"][1] == len(dogs), "the page and SQL find different images")
    facts = {
        "images": _IMAGES,
        "captions": count,
        "build_seconds": round(building, 2),
        "open_seconds": round(opening, 2),
        "slowest_search_seconds": round(max(seconds for seconds, _ in searches.values()), 3),
    }
    return Report({}, facts)
