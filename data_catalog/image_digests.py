"""Which images a fit has read, by content, so that none of them is ever scored."""

from collections.abc import Set

import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.catalog import Catalog
from schemas.tables import TEXT


def get_digests(rows: pa.Table) -> set[str]:
    """An image of a text-only dataset has none."""
    return set(rows["digest"].drop_null().to_pylist())


def find_overlap(images: pa.Table, digests: Set[str]) -> list[str]:
    """The ids of the val and test rows of `images` whose bytes are among `digests`."""
    is_scored = pc.field("subset").isin(["val", "test"])
    is_listed = pc.field("digest").isin(pa.array(digests, TEXT))
    return images.filter(is_scored & is_listed)["image_id"].to_pylist()


def read_grounding_digests(catalog: Catalog, task: int, fit_shard: str) -> set[str]:
    """The images that `fit_shard`, the task's grounding fit in `catalog`, was made from."""
    recorded = catalog.table("grounding_images").filter(pc.field("task") == task)
    if len(recorded):
        return get_digests(recorded)
    # 0.1.0 recorded none. The fit comes from the oldest snapshot that has it, unless `gc` has
    # deleted that one.
    holders = (s for s in catalog.store.snapshots() if fit_shard in s.fits.values())
    images = Catalog(catalog.store.root, next(holders).id).table("images")
    return get_digests(images.filter(pc.field("subset") == "train"))
