"""One snapshot of a catalog, as Arrow tables and as DuckDB views."""

import glob
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa

from data_catalog.holds import holding
from data_catalog.moving import find_move
from data_catalog.store import Store
from schemas import tables
from schemas.errors import CatalogError
from schemas.locations import Locatable, locate
from schemas.settings import dotted
from schemas.splits import Split, SplitClass


def connect() -> duckdb.DuckDBPyConnection:
    """An in-memory database that downloads nothing and prints nothing."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    return database.execute("SET enable_progress_bar = false")


def query_tables(query: str, sources: Mapping[str, pa.Table], **parameters: Any) -> pa.Table:
    """SQL over tables that are in no snapshot yet."""
    with connect() as database:
        for name, table in sources.items():
            database.register(name, table)
        return database.sql(query, params=parameters).to_arrow_table()


class Catalog:
    """Stays on the snapshot that it opened, whatever is published later."""

    def __init__(self, path: Locatable, snapshot: str | None = None) -> None:
        self.store = Store(locate(path))
        self.snapshot = self.store.snapshot(snapshot)
        self._move = find_move(self.snapshot, self.store.root)
        if self._move:
            settings = {k: self._move.of_setting(v) for k, v in self.snapshot.settings.items()}
            self.snapshot = self.snapshot.model_copy(update={"settings": settings})

    def held(self) -> AbstractContextManager[None]:
        """Meanwhile `gc` spares this snapshot, even if it has no name."""
        return holding(self.store.root, self.snapshot.id)

    def sql(
        self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> pa.Table:
        """Run DuckDB SQL over the views. Pass values in `parameters`, as `?` or `$name`."""
        try:
            with self._database.cursor() as cursor:
                cursor.execute("SET enable_progress_bar = false")
                result = cursor.sql(query, params=parameters)
                # A statement such as COPY gives no rows.
                return pa.table({}) if result is None else result.to_arrow_table()
        except duckdb.Error as error:
            if isinstance(error, duckdb.IOException | duckdb.InvalidInputException):
                for name in tables.STORED:  # a damaged shard has a message of its own
                    self.table(name)
            views = ", ".join([*tables.STORED, *tables.DERIVED])
            raise CatalogError(f"{error}\nThe views are: {views}.") from None

    def table(self, name: str) -> pa.Table:
        """A stored table, whole and in its stored order. One newer than the snapshot is empty."""
        parts = [self.store.read(shard.path) for shard in self.snapshot.tables.get(name, [])]
        rows = pa.concat_tables(parts) if parts else tables.STORED[name].empty_table()
        return self._move.of_images(rows) if self._move and name == "images" else rows

    def prepare_command(self, **changes: object) -> str:
        """The command that made this snapshot, with `changes` to its settings."""
        settings = dotted({"catalog": self.store.root, **self.snapshot.settings, **changes})
        words = ["owod", "prepare", *settings.pop("datasets")]
        for key, value in settings.items():
            if "." in key:
                words += ["--set", f"{key}={value}"]
            else:
                words += [f"--{key.replace('_', '-')}", *([] if value is True else [str(value)])]
        return shlex.join(words)

    def advise_snapshot(self, snapshot_id: str) -> str:
        """The sentence that leads to a run's snapshot. It never names one that `gc` has deleted."""
        if self.store.manifest(snapshot_id).exists():
            return f"Add --snapshot {snapshot_id} to use the run's own data."
        return (
            f"The run's own snapshot is not in {self.store.root}: use the catalog that has it, or "
            "prepare the same data again."
        )

    @cached_property
    def split(self) -> Split:
        rows = tables.to_rows(self.table("classes"), *SplitClass._fields)
        return Split(self.snapshot.split, tuple(SplitClass(*row) for row in rows))

    @cached_property
    def _database(self) -> duckdb.DuckDBPyConnection:
        database = connect()
        for name in tables.STORED:
            shards = self.snapshot.tables.get(name)
            if not shards or (self._move and name == "images"):
                database.from_arrow(self.table(name)).create(name)
                continue
            paths = [glob.escape(str(self.store.local(shard.path))) for shard in shards]
            # A folder named like `year=2024` must not turn into a column.
            database.read_parquet(paths, hive_partitioning=False).create_view(name)
        for name, (_, query) in tables.DERIVED.items():
            database.execute(f"CREATE VIEW {name} AS {query}")
        return database
