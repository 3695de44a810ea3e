"""The `captions` and `mentions` tables, from the dataset's captions and the stages' results."""

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.captioning.text import fix_spacing
from schemas.tables import CAPTIONS, MENTIONS, WHOLE


def with_generated(
    given: pa.Table, image_ids: pa.ChunkedArray, made: pa.ChunkedArray, source: str
) -> pa.Table:
    """`given` (image_id, caption, source), joined by each image's list of `made` captions."""
    lists = made.combine_chunks()
    # Done after the cache, so that it also corrects the captions of existing catalogs.
    texts = fix_spacing(lists.flatten()) if source == "blip" else lists.flatten()
    owners = image_ids.take(pc.list_parent_indices(lists))
    generated = pa.table([owners, texts, pa.repeat(source, len(texts))], schema=given.schema)
    return pa.concat_tables([given, generated]).sort_by("image_id")


def caption_tables(captions: pa.Table, tagged: pa.Table) -> dict[str, pa.Table]:
    """`tagged` is the noun stage's row for each of `captions`."""
    numbers = pa.arange(0, len(captions)).cast(WHOLE)
    captions = pa.table([*captions.columns, numbers, tagged["flag"]], schema=CAPTIONS)
    lists = tagged["mentions"].combine_chunks()
    owners = captions.select(["image_id", "caption_id"]).take(pc.list_parent_indices(lists))
    mentions = pa.table([*owners.columns, *lists.flatten().flatten()], schema=MENTIONS)
    return {"captions": captions, "mentions": mentions}
