"""The Arrow schema of every table in a snapshot. docs/tables.md is generated from these."""

import pyarrow as pa


def table(about: str, *columns: tuple[str, pa.DataType, str]) -> pa.Schema:
    fields = [pa.field(name, kind, metadata={"about": text}) for name, kind, text in columns]
    return pa.schema(fields, metadata={"about": about})


TEXT, WHOLE, REAL, FLAG = pa.string(), pa.int32(), pa.float64(), pa.bool_()
VECTOR = pa.list_(pa.float32())

_IMAGE_ID = ("image_id", TEXT, "The dataset's own id, else the relative path without extension.")
_TASK = ("task", WHOLE, "The task, from 1.")
_CAPTION_ID = ("caption_id", WHOLE, "The caption's number within this snapshot.")
_NOUN = ("noun", TEXT, "The caption's own words, lower case and singular.")
_CORNERS = [
    ("x1", REAL, "Left edge, in zero-based pixels."),
    ("y1", REAL, "Top edge."),
    ("x2", REAL, "Right edge."),
    ("y2", REAL, "Bottom edge."),
]
_PLACE = [
    ("shard", TEXT, "An Arrow IPC file, relative to the catalog."),
    ("row", WHOLE, "The row in that file."),
]
_VERDICT = [
    ("kept", FLAG, "Whether the noun is novel in this task."),
    ("reason", TEXT, "Why it was kept or dropped."),
    ("known_class", TEXT, "The known class that it names, if any."),
]

IMAGES = table(
    "One row per image.",
    _IMAGE_ID,
    ("subset", TEXT, "`train`, `val`, `test`, or `unlisted` if no image list names it."),
    ("path", TEXT, "A file, or `SHARD.tar@OFFSET+SIZE/NAME`; null in a text-only dataset."),
    ("width", WHOLE, "Pixels, after EXIF rotation."),
    ("height", WHOLE, "Pixels, after EXIF rotation."),
    ("digest", TEXT, "A hash of the photo's bytes."),
    ("layout", TEXT, "The dataset's format, such as `coco`, `voc`, `yolo` or `photos`."),
    ("domain", TEXT, "COCO-O's domain; otherwise null."),
    ("repeats", WHOLE, "How many times its image list names it."),
)
BOXES = table(
    "One row per labelled object, of known and unknown classes alike.",
    _IMAGE_ID,
    ("label", TEXT, "The class."),
    *_CORNERS,
    ("difficult", FLAG, "VOC's flag: neither a hit nor a miss."),
    ("crowd", FLAG, "COCO's flag: a region to ignore, never a training target."),
)
CATEGORIES = table(
    "COCO's or YOLO's numbers for the classes, so that detections may use `category_id`.",
    ("category_id", TEXT, "The dataset's number."),
    ("label", TEXT, "The class."),
)
CLASSES = table(
    "The split: the classes that each task adds, in order.",
    _TASK,
    ("label", TEXT, "The class, spelt as in `boxes`."),
    ("words", TEXT, "The class in plain words, as CLIP and the noun filter read it."),
)
CAPTIONS = table(
    "One row per caption, with its own words and letter case.",
    _IMAGE_ID,
    ("caption", TEXT, "The text."),
    ("source", TEXT, "`dataset`, `file`, `blip` or `clip-tags`."),
    _CAPTION_ID,
    ("flag", TEXT, "`empty` or `looping`; otherwise null."),
)
MENTIONS = table(
    "Where each noun stands in its caption.",
    _IMAGE_ID,
    _CAPTION_ID,
    _NOUN,
    ("start", WHOLE, "Offset of its first character, from 0."),
    ("stop", WHOLE, "Offset just past its last character."),
)
VOCABULARY = table("The decision on each distinct noun, per task.", _TASK, _NOUN, *_VERDICT)
NOUN_LABELS = table(
    "The labelled class, known or hidden, that a noun names. Only `noun_quality` reads it.",
    _NOUN,
    ("label", TEXT, "The class."),
)
ATTRIBUTES = table(
    "The attribute file, trimmed, in its own order.",
    ("category", TEXT, "Such as `Shape`."),
    ("value", TEXT, "Such as `tapered`."),
    ("text", TEXT, "The phrase that is embedded."),
    ("junk", FLAG, "Whether the value is only a heading, such as `attributes`."),
)
TEXT_EMBEDDINGS = table(
    "The text model's embedding of every class, novel noun and attribute.",
    ("text", TEXT, "A class's label, a noun, or an attribute's text."),
    ("kind", TEXT, "`class`, `noun` or `attribute`; for regions, `name` and the lexicon's `word`."),
    ("model", TEXT, "The text model."),
    ("vector", VECTOR, "The mean over `prompts`, at unit length."),
    ("prompts", pa.list_(TEXT), "What the model read."),
)
FEATURES = table(
    "Where each image's cached backbone features are.",
    _IMAGE_ID,
    *_PLACE,
)
TASK_IMAGES = table(
    "The images that a benchmark gives to a task. A task with none takes those with its classes.",
    _IMAGE_ID,
    _TASK,
    ("role", TEXT, "`train` or `replay`."),
)
GROUNDED_BOXES = table(
    "Where the novel nouns of the training images are, from `--ground`.",
    _IMAGE_ID,
    _TASK,
    _NOUN,
    *_CORNERS,
    ("score", REAL, "Confidence, from 0 to 1."),
)
GROUNDING_IMAGES = table(
    "The images that each task's grounding was fitted on, even if `--reuse-fit` kept that fit.",
    _TASK,
    ("digest", TEXT, "A hash of the image's bytes, as in `images`."),
)
REGIONS = table(
    "Where the regions of each test and val image are, from `--regions`.",
    _IMAGE_ID,
    *_PLACE,
)
EXEMPLARS = table(
    "The few boxes of each class that PASS and its rivals learn from.",
    _IMAGE_ID,
    ("label", TEXT, "The class."),
    *_CORNERS,
    ("vector", VECTOR, "Its embedding, in the regions' space."),
)
NAME_LISTS = table(
    "RWD's vocabularies for BASE-ZS.",
    ("list", TEXT, "`imagenet` or `llm`."),
    ("name", TEXT, "A name for unknown objects."),
)
SKIPPED = table(
    "What was left out of the input, and why.",
    ("kind", TEXT, "`image`, `box`, `caption`, `exemplar`, or an unused annotation `file`."),
    ("item", TEXT, "The file or image id."),
    ("reason", TEXT, "The cause."),
)

STORED = {
    "images": IMAGES,
    "boxes": BOXES,
    "categories": CATEGORIES,
    "classes": CLASSES,
    "captions": CAPTIONS,
    "mentions": MENTIONS,
    "vocabulary": VOCABULARY,
    "noun_labels": NOUN_LABELS,
    "attributes": ATTRIBUTES,
    "text_embeddings": TEXT_EMBEDDINGS,
    "features": FEATURES,
    "task_images": TASK_IMAGES,
    "grounded_boxes": GROUNDED_BOXES,
    "grounding_images": GROUNDING_IMAGES,
    "regions": REGIONS,
    "exemplars": EXEMPLARS,
    "name_lists": NAME_LISTS,
    "skipped": SKIPPED,
}


def iou_sql(a: str, b: str) -> str:
    """The IoU of the rows of two tables that have corners."""
    x, y = (
        f"greatest(0, least({a}.{axis}2, {b}.{axis}2) - greatest({a}.{axis}1, {b}.{axis}1))"
        for axis in "xy"
    )
    areas = " + ".join(f"({t}.x2 - {t}.x1) * ({t}.y2 - {t}.y1)" for t in (a, b))
    return f"{x} * {y} / ({areas} - {x} * {y})"


# Joined on demand, so that a new split or override rewrites only `vocabulary`.
DERIVED = {
    "noun_decisions": (
        table("One row per image, task and distinct noun.", _IMAGE_ID, _TASK, _NOUN, *_VERDICT),
        "SELECT image_id, task, noun, kept, reason, known_class "
        "FROM (SELECT DISTINCT image_id, noun FROM mentions) JOIN vocabulary USING (noun)",
    ),
    "novel_nouns": (
        table("The kept rows of `noun_decisions`.", _IMAGE_ID, _TASK, _NOUN),
        "SELECT image_id, task, noun FROM noun_decisions WHERE kept",
    ),
    "noun_quality": (
        table(
            "How well novel nouns cover the hidden labels of captioned images.",
            _TASK,
            ("present", pa.int64(), "Pairs of an image and a hidden class that it shows."),
            ("named", pa.int64(), "Those that one of the image's novel nouns names."),
            ("percent", REAL, "Their share."),
        ),
        """WITH present AS (
            SELECT DISTINCT tasks.task, image_id, label
            FROM boxes SEMI JOIN captions USING (image_id) LEFT JOIN classes USING (label),
                 (SELECT DISTINCT task FROM classes) tasks
            WHERE classes.task IS NULL OR classes.task > tasks.task
        ), named AS (
            SELECT DISTINCT task, image_id, label, true AS found
            FROM novel_nouns JOIN noun_labels USING (noun)
        )
        SELECT task, count(*) AS present, count(found) AS named,
               100 * count(found) / count(*) AS percent
        FROM present LEFT JOIN named USING (task, image_id, label) GROUP BY task""",
    ),
    "grounding_quality": (
        table(
            "Grounded boxes against the hidden labels of the training images, at IoU 0.5.",
            _TASK,
            ("boxes", pa.int64(), "Grounded boxes."),
            ("purity", REAL, "Percent on a hidden object. Unlabelled objects count as misses."),
            ("coverage", REAL, "Percent of hidden objects that have one."),
        ),
        f"""WITH g AS (SELECT row_number() OVER () AS id, * FROM grounded_boxes),
        h AS (
            SELECT row_number() OVER () AS id, tasks.task, image_id, x1, y1, x2, y2
            FROM boxes JOIN images USING (image_id) LEFT JOIN classes USING (label),
                 (SELECT DISTINCT task FROM g) tasks
            WHERE subset = 'train' AND (classes.task IS NULL OR classes.task > tasks.task)
        ), hits AS (
            SELECT task, count(DISTINCT g.id) AS pure, count(DISTINCT h.id) AS covered
            FROM g JOIN h USING (task, image_id) WHERE {iou_sql("g", "h")} > 0.5 GROUP BY 1
        )
        SELECT task, boxes, 100 * coalesce(pure, 0 * hidden) / boxes AS purity,
               100 * coalesce(covered, 0) / hidden AS coverage
        FROM (SELECT task, count(*) AS boxes FROM g GROUP BY 1) LEFT JOIN hits USING (task)
        LEFT JOIN (SELECT task, count(*) AS hidden FROM h GROUP BY 1) USING (task)""",
    ),
}


def from_rows(rows: list, schema: pa.Schema) -> pa.Table:
    """A table from tuples in the schema's column order."""
    if not rows:
        return schema.empty_table()
    return pa.table([list(column) for column in zip(*rows, strict=True)], schema=schema)


def to_rows(source: pa.Table, *columns: str) -> list[tuple]:
    """Tuples of the named columns."""
    return list(zip(*(source[name].to_pylist() for name in columns), strict=True))
