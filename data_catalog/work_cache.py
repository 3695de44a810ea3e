"""A stage's past results, looked up row by row, so that only new inputs are computed."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.files import digest_json
from data_catalog.store import Store
from data_catalog.verify import find_reported_damage
from schemas.errors import DamagedShardError
from schemas.tables import TEXT, WHOLE

_LOCATIONS = pa.schema([("key", TEXT), ("shard", TEXT), ("row", WHOLE)])


class WorkCache:
    """Rows have a `key` column: the input text itself, or the digest of the input's bytes.

    `recipe` holds all else that decides the result: settings, model revision, stage version.
    """

    def __init__(self, store: Store, stage: str, recipe: dict[str, Any], schema: pa.Schema) -> None:
        self.store, self.schema = store, schema
        self.folder = f"work/{stage}/{digest_json(recipe)[:16]}"
        self.suspects = find_reported_damage(store, self.folder)  # and those found damaged here
        self._located: dict[str, pa.Table] = {}

    def missing(self, inputs: pa.Table) -> pa.Table:
        """The rows of `inputs` whose key has no result, one per key, in their order."""
        keys = inputs["key"]
        first = inputs.take(pc.index_in(pc.unique(keys), keys))
        return first.filter(pc.invert(pc.is_in(first["key"], self._locations()["key"])))

    def get(self, keys: pa.Array | pa.ChunkedArray) -> pa.Table:
        """One row for each of `keys`, in their order; all nulls where there is no result."""
        paths = set(self.locate(keys)["shard"].unique().to_pylist())
        shards = [self.store.read(p).cast(self.schema) for p in self._located if p in paths]
        return _look_up(keys, pa.concat_tables([self.schema.empty_table(), *shards]))

    def locate(self, keys: pa.Array | pa.ChunkedArray) -> pa.Table:
        """Like `get`, but the `shard` and `row` of each result instead of the result."""
        return _look_up(keys, self._locations())

    def _locations(self) -> pa.Table:
        """In the order first seen, so that another run's shards change no earlier answer."""
        for path in self.store.listed(self.folder):
            if path in self._located or (path in self.suspects and self.store.fault(path)):
                continue
            try:
                keys = self.store.read(path, ["key"])["key"]
            except DamagedShardError:  # its rows count as missing, and are computed again
                self.suspects.add(path)
                continue
            columns = [keys, pa.repeat(path, len(keys)), pa.arange(0, len(keys))]
            self._located[path] = pa.table(columns, schema=_LOCATIONS)
        return pa.concat_tables([_LOCATIONS.empty_table(), *self._located.values()])


def _look_up(keys: pa.Array | pa.ChunkedArray, rows: pa.Table) -> pa.Table:
    # Two runs at once may both store a key; `index_in` takes the first.
    return rows.take(pc.index_in(keys, rows["key"]))
