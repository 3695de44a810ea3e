"""A catalog's shards: immutable files, each named by the digest of its bytes."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq
from platformdirs import user_cache_path

from data_catalog.files import digest_bytes, digest_file, digest_file_cached, write_bytes
from schemas.errors import DamagedShardError
from schemas.locations import Location, files_in, open_input
from schemas.progress import progress
from schemas.snapshot import Shard

SHARD_NAME = re.compile(r"[0-9a-f]{32}\.(parquet|arrow)")
DAMAGE_REPORT = "work/damaged.txt"
_ROWS_PER_SHARD = 1_000_000


class Shards:
    """Paths are relative to the catalog's `root`."""

    def __init__(self, root: Location) -> None:
        self.root = root.absolute()

    def put(self, folder: str, table: pa.Table, mappable: bool = False) -> Shard:
        """Store one shard: Parquet, or uncompressed Arrow IPC if it is to be memory-mapped."""
        sink = pa.BufferOutputStream()
        if mappable:
            with pa.ipc.new_file(sink, table.schema) as writer:
                writer.write_table(table.combine_chunks())
        else:
            pq.write_table(table.combine_chunks(), sink, compression="zstd", row_group_size=65_536)
        content = memoryview(sink.getvalue())
        path = f"{folder}/{digest_bytes(content)}.{'arrow' if mappable else 'parquet'}"
        if self.fault(path):
            write_bytes(self.root / path, content)
        return Shard(path=path, rows=len(table))

    def put_table(self, name: str, table: pa.Table) -> list[Shard]:
        """An empty table still gets a shard, which carries its columns."""
        starts = range(0, max(len(table), 1), _ROWS_PER_SHARD)
        return [self.put(f"tables/{name}", table.slice(at, _ROWS_PER_SHARD)) for at in starts]

    def listed(self, folder: str) -> list[str]:
        return [f"{folder}/{n}" for n in files_in(self.root / folder) if SHARD_NAME.fullmatch(n)]

    def fault(self, path: str) -> str | None:
        """`missing` or `changed`. It reads the whole shard."""
        try:
            return None if digest_file(self.root / path) == _digest_of(path) else "changed"
        except FileNotFoundError:
            return "missing"

    def read(self, path: str, columns: list[str] | None = None) -> pa.Table:
        """Check the shard's digest, unless only the keys of a large Arrow file are requested."""
        if path.endswith(".parquet"):
            with open_input(self.local(path)) as stream:
                return pq.ParquetFile(stream).read(columns)
        if columns == ["key"]:
            return self._read_keys(path)
        table = pa.ipc.open_file(pa.memory_map(str(self.local(path)))).read_all()
        return table.select(columns) if columns else table

    def local(self, path: str) -> Path:
        """The shard as a local file whose digest is checked, once in each process.

        One on S3 is fetched once, into the user's cache.
        """
        if isinstance(self.root, Path):
            if not _has_valid_digest(self.root / path):
                raise self._report_damage(path)
            return self.root / path
        copy = user_cache_path("owod") / "shards" / PurePosixPath(path).name
        if not _has_valid_digest(copy):
            try:
                content = (self.root / path).read_bytes()
            except FileNotFoundError:
                raise self._report_damage(path) from None
            if digest_bytes(content) != _digest_of(path):
                raise self._report_damage(path)
            write_bytes(copy, content)
        return copy

    def fetch_shards(self, paths: list[str], show_progress: bool = False) -> None:
        """Call `local` for several `paths` at a time."""
        with (
            ThreadPoolExecutor(8) as pool,
            progress("fetch", len(paths), "shards", hidden=not show_progress) as bar,
        ):
            for _ in pool.map(self.local, paths):
                bar.update()

    def read_damage_report(self) -> set[str]:
        try:
            return set((self.root / DAMAGE_REPORT).read_bytes().decode().split())
        except FileNotFoundError:
            return set()

    def extend_damage_report(self, paths: Iterable[str]) -> None:
        """Tell the next `prepare` to rebuild `paths`, unless the catalog is read-only."""
        with suppress(OSError):
            lines = (f"{path}\n" for path in sorted({*self.read_damage_report(), *paths}))
            write_bytes(self.root / DAMAGE_REPORT, "".join(lines).encode())

    def _read_keys(self, path: str) -> pa.Table:
        try:
            with open_input(self.root / path) as stream:
                first_column = pa.ipc.IpcReadOptions(included_fields=[0])
                keys = pa.ipc.open_file(stream, options=first_column).read_all()
            keys.validate(full=True)
            return keys.select(["key"])
        except (OSError, KeyError, pa.ArrowException):
            if self.fault(path):
                raise self._describe_damage(path) from None
            raise

    def _report_damage(self, path: str) -> DamagedShardError:
        self.extend_damage_report([path])
        return self._describe_damage(path)

    def _describe_damage(self, path: str) -> DamagedShardError:
        return DamagedShardError(
            f"The shard {self.root / path} is missing or damaged. Run `owod prepare` to rebuild "
            "it. `owod verify` checks every shard."
        )


def _has_valid_digest(file: Path) -> bool:
    return digest_file_cached(file) == file.stem


def _digest_of(path: str) -> str:
    return PurePosixPath(path).stem
