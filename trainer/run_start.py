"""Taking exclusive ownership of an output directory, and recording what a run needs."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from data_catalog.catalog import Catalog
from data_catalog.files import write_bytes
from data_catalog.image_digests import find_overlap
from data_catalog.pins import pin_snapshot
from schemas.errors import CatalogError, RunError, examples
from trainer.run_folder import RunFolder, RunRecord
from trainer.training_data import read_training_digests

_LOCK_NAME = ".owod-lock"


@contextmanager
def lock_directory(output_directory: Path) -> Iterator[None]:
    """The operating system releases the lock if the process is killed."""
    try:
        acquired = FileLock(output_directory / _LOCK_NAME).acquire(blocking=False)
    except Timeout:
        raise RunError(
            f"Another process is training into {output_directory}. Wait until it ends, or choose "
            "another --out."
        ) from None
    with acquired:
        yield


@contextmanager
def start_run(
    run: RunFolder, record: RunRecord, catalog: Catalog, digests: Set[str]
) -> Iterator[None]:
    """For rank 0, around all that writes to `run`. `digests` are from `collect_digests`."""
    if not run.record_file.exists():
        _check_no_scored_image(catalog, digests)
    run.check_output_directory()
    with lock_directory(run.path):
        # Another process may have come and gone since the caller's check.
        if run.is_finished_as(record, catalog):
            raise RunError(f"Another process has just finished this run in {run.path}.")
        with pin_snapshot(catalog.store.root, record.snapshot, run.path, run.record_file):
            settings = record.settings
            if settings.from_run and not settings.scores_regions:
                digests |= read_training_digests(RunFolder(settings.from_run), catalog)
            if run.digests_file.exists():
                digests |= read_training_digests(run, catalog)
            run.claim(record)
            write_bytes(run.digests_file, "".join(f"{d}\n" for d in sorted(digests)).encode())
            yield


def _check_no_scored_image(catalog: Catalog, digests: Set[str]) -> None:
    """`prepare` keeps such duplicates out of training, but 0.1.0's did not."""
    if overlap := find_overlap(catalog.table("images"), digests):
        raise CatalogError(
            f"{len(overlap):,} val or test images of {catalog.store.root} are training images too: "
            f"{examples(overlap)}. To leave them out of training, run:\n"
            f"  {catalog.prepare_command()}"
        )
