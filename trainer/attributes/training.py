"""`owod train` for the methods that score cached regions."""

import pyarrow.compute as pc

from data_catalog.catalog import Catalog
from data_catalog.export import export_rows
from data_catalog.region_view import region_view
from schemas.errors import SettingsError
from schemas.progress import note
from trainer.fits import read_fit
from trainer.run_folder import RunFolder, RunRecord
from trainer.run_start import start_run
from trainer.training_data import collect_digests

_OBJECTS_PER_IMAGE = """
SELECT count(*) / greatest(1, count(DISTINCT image_id)) AS objects
FROM boxes JOIN classes USING (label)
WHERE task <= $task AND image_id IN (SELECT image_id FROM {visible} WHERE task = $task)"""


def train_on_regions(run: RunFolder, record: RunRecord, catalog: Catalog) -> bool:
    """False if there was nothing left to do."""
    settings, view = record.settings, region_view(catalog, record.settings, record.visible_images)
    source, layout = view.source, catalog.snapshot.features if view.source.fit else None
    record = record.model_copy(
        update={"data_digest": view.digest(), "regions": source, "features": layout}
    )
    if run.is_finished_as(record, catalog):
        return False

    # torch is slow to import, and the checks above need none.
    from trainer.attributes.fitting import fit_method, kept_attributes
    from trainer.inference import finish
    from trainer.ranks import process_count

    if process_count() > 1:
        raise SettingsError(f"--method {settings.method} takes seconds. Run it without torchrun.")
    if settings.from_run:
        note(f"--from is not used: {settings.method} fits all known classes afresh in each task.")
    note(
        f"Task {settings.task}: {len(record.classes)} known classes, {len(view.labels):,} "
        f"exemplars, {len(view.attributes):,} attributes."
    )
    images = catalog.table("images")
    images = images.filter(pc.is_in(images["image_id"], catalog.table("regions")["image_id"]))
    query = _OBJECTS_PER_IMAGE.format(visible=record.visible_images)
    objects = catalog.sql(query, {"task": settings.task})["objects"][0].as_py()
    with start_run(run, record, catalog, collect_digests(catalog, record)):
        weights = fit_method(view, settings)
        weights["regions"] = read_fit(catalog.store, source.fit)[0] if source.fit else {}
        if "chosen" in weights:
            export_rows(kept_attributes(view, weights, record.classes), run.path / "attributes.csv")
        finish(run, weights, catalog, images, objects, settings.device)
    return True
