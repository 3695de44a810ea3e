"""Reading several DATASET arguments and a caption file as one dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from data_catalog.readers.captions import read_captions
from data_catalog.readers.dataset import Dataset, ImageEntry
from data_catalog.readers.dataset_captions import attach_captions, make_unmatched_error
from data_catalog.readers.layouts import DEFAULT_OPTIONS, read_dataset
from data_catalog.readers.source import ReadOptions
from schemas.errors import DatasetError, examples
from schemas.locations import Location


def read_datasets(
    paths: Sequence[Location],
    options: ReadOptions = DEFAULT_OPTIONS,
    caption_file: Location | None = None,
) -> tuple[Dataset, dict[str, str]]:
    """Return the merged dataset, with captions keyed by image id, and each path's layout.

    `caption_file` replaces the datasets' captions.
    """
    named_files = [path for path in (*paths, caption_file) if path and path.is_file()]
    options = replace(
        options,
        other_inputs=(*options.other_inputs, *named_files),
        use_caption_files=options.use_caption_files and not caption_file,
    )
    datasets = {str(path): read_dataset(path, options, len(paths) > 1) for path in paths}
    data = _merge_datasets(datasets)
    files = [dataset.caption_file for dataset in datasets.values() if dataset.caption_file]
    if caption_file:
        data.captions, files = [], [(caption_file, None)]
    batches = [(", ".join(datasets), data.captions)] + [
        (str(path), read_captions(path, options.caption_columns, bool(data.images), document))
        for path, document in files
    ]
    if not data.images:  # captions that come alone stand for their own images
        names = (entry.image for _, captions in batches for entry in captions)
        data.images = {name: ImageEntry(name, "train", "captions") for name in names}
    data.captions = []
    for where, captions in batches:
        data.captions += attach_captions(data, captions, data.images.values(), where)
    where, captions = batches[-1]
    if captions and not data.captions:
        raise make_unmatched_error(data, captions, where)
    return data, {path: dataset.layout for path, dataset in datasets.items()}


def _merge_datasets(datasets: Mapping[str, Dataset]) -> Dataset:
    merged = Dataset("merged")
    has_coco = any(dataset.layout == "coco" for dataset in datasets.values())
    for path, dataset in datasets.items():
        if shared := sorted(merged.images.keys() & dataset.images.keys()):
            raise DatasetError(
                f"{path} shares {len(shared)} image ids with an earlier dataset: "
                f"{examples(shared)}. Rename them, or put the datasets under one folder."
            )
        merged.images |= dataset.images
        merged.boxes += dataset.boxes
        merged.labels += dataset.labels
        if dataset.layout == "coco" or not has_coco:  # a `category_id` is COCO's where it can be
            merged.categories += dataset.categories
        merged.captions += dataset.captions
        merged.skipped += dataset.skipped
    return merged
