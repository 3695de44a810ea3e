"""What a `prepare` did."""

from typing import NamedTuple

from data_catalog.catalog import Catalog
from data_catalog.export import text_table
from data_catalog.summary import describe_contents
from schemas.locations import Location
from schemas.snapshot import Snapshot


class StageWork(NamedTuple):
    stage: str
    unit: str
    needed: int  # distinct inputs
    computed: int  # in a dry run, still to compute
    open_ended: bool = False  # in a dry run: an earlier stage may add inputs


class Prepared(NamedTuple):
    catalog: Location
    snapshot: Snapshot | None  # None after a dry run
    work: list[StageWork]

    def describe(self) -> str:
        rows = [
            (
                work.stage,
                work.unit,
                f"{work.needed - work.computed:,}",
                f"{work.computed:,}" + " and what earlier stages add" * work.open_ended,
            )
            for work in self.work
        ]
        if self.snapshot is None:
            return text_table(["stage", "unit", "cached", "to compute"], rows)
        contents = describe_contents(Catalog(self.catalog, self.snapshot.id))
        return text_table(["stage", "unit", "cached", "computed"], rows) + "\n" + contents
