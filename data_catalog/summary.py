"""What a snapshot holds, in a few small tables."""

import pyarrow as pa

from data_catalog.catalog import Catalog
from data_catalog.export import text_table
from schemas.tables import to_rows


def describe_contents(catalog: Catalog) -> str:
    title = f"Snapshot {catalog.snapshot.id} of {catalog.store.root}, split {catalog.split.name}\n"
    made = (
        make(catalog) for make in (subset_counts, task_counts, grounding_counts, skipped_counts)
    )
    tables = (text_table(t.column_names, to_rows(t, *t.column_names)) for t in made if t)
    return "\n".join([title, *tables])


def subset_counts(catalog: Catalog) -> pa.Table:
    return catalog.sql("""
        SELECT subset, count(*) AS images,
               coalesce(sum(b.n), 0)::BIGINT AS boxes, coalesce(sum(c.n), 0)::BIGINT AS captions,
               count(features.shard) AS features
        FROM images
        LEFT JOIN (SELECT image_id, count(*) AS n FROM boxes GROUP BY 1) b USING (image_id)
        LEFT JOIN (SELECT image_id, count(*) AS n FROM captions GROUP BY 1) c USING (image_id)
        LEFT JOIN features USING (image_id)
        GROUP BY 1 ORDER BY list_position(['train', 'val', 'test'], subset)""")


def task_counts(catalog: Catalog) -> pa.Table:
    return catalog.sql("""
        WITH uses AS (SELECT task, noun, count(*) AS images FROM novel_nouns GROUP BY ALL)
        SELECT task, any_value(classes) AS classes, count(noun) AS novel_nouns,
               round(any_value(percent), 1) AS "hidden_classes_named_%",
               array_to_string(list(noun ORDER BY images DESC, noun)[:5], ', ') AS commonest
        FROM (SELECT task, count(*) AS classes FROM classes GROUP BY 1) LEFT JOIN uses USING (task)
        LEFT JOIN noun_quality USING (task)
        GROUP BY task ORDER BY task""")


def grounding_counts(catalog: Catalog) -> pa.Table:
    return catalog.sql("""
        SELECT task, boxes AS grounded_boxes, round(purity, 1) AS "purity_%",
               round(coverage, 1) AS "coverage_%"
        FROM grounding_quality ORDER BY task""")


def skipped_counts(catalog: Catalog) -> pa.Table:
    return catalog.sql("""
        SELECT kind AS skipped, count(*) AS count, reason, min(item) AS example
        FROM skipped GROUP BY kind, reason ORDER BY 2 DESC, 3 LIMIT 10""")
