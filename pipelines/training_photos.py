"""The training photos as one task may see them, for the stages that fit on a corpus."""

import pyarrow as pa

from data_catalog.catalog import query_tables
from data_catalog.visibility import VISIBLE_IMAGES
from pipelines.steps import Tables

# `key` holds all that a stage reads of the photo, and the order is by content too, so that a
# renamed dataset changes no fit. Boxes of classes that the task does not know are never joined.
_QUERY = f"""
WITH known AS (
    SELECT image_id, flatten(list_sort(list(
        [x1 / width, y1 / height, x2 / width, y2 / height]::FLOAT[]))) AS known
    FROM boxes JOIN classes USING (label) JOIN images USING (image_id)
    WHERE task <= $task AND NOT crowd GROUP BY 1
), novel AS (
    SELECT image_id, list_sort(list(DISTINCT noun)) AS nouns
    FROM mentions JOIN vocabulary USING (noun) WHERE task = $task AND kept GROUP BY 1
)
SELECT md5(concat_ws('|', $features, digest, known::TEXT, nouns::TEXT)) AS key, image_id, path,
       width, height, shard, row, coalesce(known, []) AS known, coalesce(nouns, []) AS nouns, digest
FROM images JOIN features USING (image_id) JOIN {VISIBLE_IMAGES} USING (image_id)
LEFT JOIN known USING (image_id) LEFT JOIN novel USING (image_id)
WHERE task = $task
ORDER BY key, image_id"""


def training_photos(common: Tables, task: int, features: str) -> pa.Table:
    """`features` names how the cached features were made."""
    return query_tables(_QUERY, common, task=task, features=features)


def as_one_row(rows: pa.Table | pa.ChunkedArray) -> pa.Array:
    """A single list that holds all of `rows`."""
    column = rows.to_struct_array() if isinstance(rows, pa.Table) else rows
    return pa.LargeListArray.from_arrays([0, len(rows)], column.combine_chunks())
