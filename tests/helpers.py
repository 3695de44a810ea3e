import json
import subprocess
import sys
from pathlib import Path

from PIL import Image

import owod
from schemas.tables import STORED

ROOT = Path(__file__).parents[1]


def cli(*arguments, **options):
    command = [sys.executable, "-m", "owod", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def write(path, content):
    """Text, bytes, or anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def photo(path, size=(100, 80), colour="teal"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    write(path, document)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rows(table, *columns):
    return [tuple(row[name] for name in columns or row) for row in table.to_pylist()]


def all_rows(catalog, snapshot=None):
    """Every table, less the columns that say where things are stored."""
    opened = owod.open_catalog(catalog, snapshot)
    tables = {name: opened.table(name) for name in STORED}
    return {
        name: rows(table, *(c for c in table.column_names if c not in ("path", "shard", "row")))
        for name, table in tables.items()
    }


def all_features(catalog):
    from data_catalog.cached_features import cached_features

    opened = owod.open_catalog(catalog)
    features = cached_features(opened, opened.table("images")["image_id"])
    return features.take(range(len(features)))


def computed(prepared):
    return {work.stage: work.computed for work in prepared.work if work.computed}
