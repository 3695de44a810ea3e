"""Choosing each class's exemplars: those of a benchmark's file, else some training boxes."""

from collections.abc import Mapping

import pyarrow as pa

from data_catalog.catalog import query_tables
from data_catalog.readers.dataset import Box
from data_catalog.visibility import VISIBLE_IMAGES
from schemas.prepare_settings import ExemplarSettings
from schemas.tables import BOXES, SKIPPED, from_rows, iou_sql

_DRAWN = f"""
SELECT image_id, label, x1, y1, x2, y2, NULL::TEXT AS fault
FROM boxes JOIN classes USING (label) JOIN images USING (image_id)
JOIN {VISIBLE_IMAGES} USING (task, image_id)
WHERE NOT crowd AND NOT difficult AND path IS NOT NULL
QUALIFY row_number() OVER (PARTITION BY label ORDER BY md5(concat(digest, x1, y1, x2, y2))) <= $most
ORDER BY ALL"""

_LISTED = f"""
WITH placed AS (
    SELECT image_id, label, subset, digest, place, greatest(x1, 0) * width AS x1,
           greatest(y1, 0) * height AS y1, least(x2, 1) * width AS x2, least(y2, 1) * height AS y2
    FROM listed JOIN images USING (image_id) WHERE path IS NOT NULL
)
SELECT image_id, label, x1, y1, x2, y2, CASE
    WHEN x2 <= x1 OR y2 <= y1 THEN 'empty, or outside the image'
    WHEN $keep_all THEN NULL
    WHEN subset IN ('test', 'val')
        OR digest IN (SELECT digest FROM images WHERE subset IN ('test', 'val'))
        THEN 'in an image that is scored'
    WHEN NOT EXISTS (
        FROM boxes b WHERE (b.image_id, b.label) = (e.image_id, e.label)
        AND {iou_sql("b", "e")} >= 0.5
    ) THEN 'on no labelled box of its class'
END AS fault
FROM placed e
QUALIFY fault IS NOT NULL OR row_number() OVER (PARTITION BY label, fault ORDER BY place) <= $most
ORDER BY image_id, place"""


def choose_exemplars(
    tables: Mapping[str, pa.Table], listed: list[Box], settings: ExemplarSettings
) -> tuple[pa.Table, pa.Table]:
    """Those kept (image_id, label, corners in pixels), by image; and the rest, as `skipped`."""
    if listed:
        given = from_rows(listed, BOXES).append_column("place", pa.arange(0, len(listed)))
        rows = query_tables(
            _LISTED,
            {**tables, "listed": given},
            most=settings.per_class,
            keep_all=settings.keep_all,
        )
    else:
        rows = query_tables(_DRAWN, tables, most=settings.per_class)
    dropped = rows.filter(rows["fault"].is_valid()).to_pylist()
    skipped = [("exemplar", f"{row['label']}: {row['image_id']}", row["fault"]) for row in dropped]
    return rows.filter(rows["fault"].is_null()).drop_columns("fault"), from_rows(skipped, SKIPPED)
