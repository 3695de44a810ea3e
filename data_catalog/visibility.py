"""The rule for which images a task may read. Every view, fit and exemplar draw applies it.

Without per-task lists, no label decides which images are for training, so a task sees them all.
With them, as in M-OWODB, the labels of later classes have selected part of the training subset.
A task then sees only what was selected for it and for earlier tasks.
"""

# A DuckDB subquery of (task, image_id), over `images`, `boxes`, `classes` and `task_images`.
VISIBLE_IMAGES = """(
WITH selected AS (
    SELECT image_id, task FROM task_images
    UNION ALL
    -- A task with no list selects by its own classes, among the images that no list names.
    SELECT image_id, task FROM boxes JOIN classes USING (label)
    ANTI JOIN task_images USING (image_id)
    WHERE task NOT IN (SELECT task FROM task_images WHERE role = 'train')
    UNION ALL
    SELECT image_id, 1 FROM images WHERE NOT EXISTS (FROM task_images)
)
SELECT task, image_id
FROM (SELECT image_id, min(task) AS first_task FROM selected GROUP BY 1)
JOIN images USING (image_id)
JOIN (SELECT DISTINCT task FROM classes) ON first_task <= task
WHERE subset = 'train')"""

# The rule of run revision 1, which such runs need to resume on the data that they started with.
ALL_TRAINING_IMAGES = """(
SELECT task, image_id FROM images, (SELECT DISTINCT task FROM classes) WHERE subset = 'train')"""
