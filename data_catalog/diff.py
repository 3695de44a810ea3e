"""What changed between two snapshots."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import duckdb

from data_catalog.catalog import Catalog, connect
from schemas.settings import dotted
from schemas.tables import to_rows

_EXAMPLES = 5

_NOUNS = ["mentions", "vocabulary"]

# The stored tables behind each query. Its last column is a weight, which picks the examples.
_COMPARED = {
    "images": (["images"], "SELECT image_id, subset, digest, 1 FROM images"),
    "boxes": (["boxes"], "SELECT image_id, label, x1, y1, x2, y2, 1 FROM boxes"),
    "classes": (["classes"], "SELECT task, label, 1 FROM classes"),
    "captions": (["captions"], "SELECT image_id, caption, 1 FROM captions"),
    "novel nouns": (_NOUNS, "SELECT task, image_id, noun, 1 FROM novel_nouns"),
    "vocabulary": (_NOUNS, "SELECT task, noun, count(*) FROM novel_nouns GROUP BY ALL"),
    "attributes": (["attributes"], "SELECT category, value, 1 FROM attributes"),
}


class Side(NamedTuple):
    rows: int
    examples: list[dict[str, Any]]


class Change(NamedTuple):
    gained: Side
    lost: Side


@dataclass(frozen=True)
class Diff:
    before: str
    after: str
    settings: dict[str, tuple[Any, Any]]  # None is the default
    changes: dict[str, Change]

    def to_dict(self) -> dict[str, Any]:
        changes = {
            name: {way: side._asdict() for way, side in change._asdict().items()}
            for name, change in self.changes.items()
        }
        return {**vars(self), "changes": changes}


def diff(before: Catalog, after: Catalog) -> Diff:
    old, new = _settings(before), _settings(after)
    settings = {k: (old.get(k), new.get(k)) for k in sorted(old | new) if old.get(k) != new.get(k)}
    changes = {}
    with connect() as database:
        for name, (sources, query) in _COMPARED.items():
            # Shards are named by their contents.
            if all(before.snapshot.tables.get(t) == after.snapshot.tables.get(t) for t in sources):
                changes[name] = Change(Side(0, []), Side(0, []))
                continue
            for view, catalog in (("old", before), ("new", after)):
                rows = catalog.sql(query)
                keys = rows.column_names[:-1]
                database.register(view, rows.rename_columns([*keys, "weight"]))
            changes[name] = Change(
                _only_in(database, "new", "old", keys), _only_in(database, "old", "new", keys)
            )
    return Diff(before.snapshot.id, after.snapshot.id, settings, changes)


def _only_in(database: duckdb.DuckDBPyConnection, view: str, other: str, keys: list[str]) -> Side:
    same = " AND ".join(f"{view}.{key} IS NOT DISTINCT FROM {other}.{key}" for key in keys)
    rows = database.sql(f"FROM {view} ANTI JOIN {other} ON {same}")
    columns = ", ".join(keys)
    examples = rows.order(f"weight DESC, {columns}").limit(_EXAMPLES).select(columns)
    return Side(len(rows), examples.to_arrow_table().to_pylist())


def _settings(catalog: Catalog) -> dict[str, Any]:
    snapshot = catalog.snapshot
    models = {f"{role} model": m.describe() for role, m in snapshot.models.items()}
    corrected = catalog.sql("""
        SELECT noun, max(coalesce(known_class, '')), min(reason) FROM vocabulary
        WHERE reason LIKE 'override%' GROUP BY noun""")
    rules = to_rows(corrected, *corrected.column_names)
    overrides = {f"override {n}": label or why.removeprefix("override-") for n, label, why in rules}
    return dotted(snapshot.settings) | models | overrides
