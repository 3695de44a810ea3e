"""Recognising what each DATASET argument is, and reading it."""

from collections.abc import Callable
from typing import Any

from data_catalog.readers.coco import is_coco, read_coco
from data_catalog.readers.cvat import read_cvat
from data_catalog.readers.dataset import Dataset, Skipped
from data_catalog.readers.dataset_captions import read_caption_files
from data_catalog.readers.folder import Folder, decode_file_name
from data_catalog.readers.label_studio import LABEL_STUDIO_KEY, read_label_studio
from data_catalog.readers.labelme import read_labelme
from data_catalog.readers.open_images import OPEN_IMAGES_HEADER, read_open_images
from data_catalog.readers.plain_images import read_plain_images
from data_catalog.readers.source import DatasetSource, ReadOptions, get_sidecar_stem
from data_catalog.readers.subsets import get_exact_subset
from data_catalog.readers.unread import check_unread_files, make_unused_entry
from data_catalog.readers.voc import read_voc
from data_catalog.readers.webdataset import read_webdataset
from data_catalog.readers.yolo import read_yolo
from data_catalog.readers.yolo_config import YAML_SUFFIXES, read_yaml_config
from schemas.errors import DatasetError, examples
from schemas.locations import Location
from schemas.text_files import read_head, read_json

# In order of preference, among formats that label the same images.
_BOX_READERS: dict[str, Callable[[DatasetSource], Dataset | None]] = {
    "yolo": read_yolo,
    "coco": read_coco,
    "cvat": read_cvat,
    "open-images": read_open_images,
    "label-studio": read_label_studio,
    "voc": read_voc,
    "labelme": read_labelme,
}
_READERS = _BOX_READERS | {"webdataset": read_webdataset, "photos": read_plain_images}
_LISTS_BACKGROUNDS = ("coco", "cvat")  # an image without boxes is stated, not inferred
DEFAULT_OPTIONS = ReadOptions()


def read_dataset(
    path: Location, options: ReadOptions = DEFAULT_OPTIONS, is_one_of_several: bool = False
) -> Dataset:
    """Read a directory or an annotation file. One of several may be named for its subset."""
    if path.is_file():
        return _read_file(path, options)
    if not path.is_dir():
        raise DatasetError(f"There is no dataset at {path}. Check the path.")
    folder = Folder(path)
    if options.image_lists:  # RWD keeps its five sets under one root, and the lists name one
        part = options.image_lists.resolve().name
        homes = (f"Annotations/{part}/", f"JPEGImages/{part}/")
        if all((path / home).is_dir() for home in homes):
            folder.files = [name for name in folder.files if name.startswith(homes)]
    subset = get_exact_subset(folder.root.name) if is_one_of_several else None
    source = DatasetSource(folder, options, subset)
    dataset = _read_format(source, options.format) if options.format else _detect_format(source)
    if dataset.skipped and not dataset.images:
        raise DatasetError(
            f"{path} has none of the images that its annotations name, such as "
            f"{examples((entry.item for entry in dataset.skipped), 2)}. Add them to it."
        )
    if not dataset.captions and (options.use_caption_files or not dataset.images):
        read_caption_files(source, dataset)
    if not (dataset.images or dataset.captions):
        raise DatasetError(
            f"{path} holds no photos and no annotations. "
            "Give the dataset's top directory, extracted, or a caption file."
        )
    return dataset


def _detect_file_format(path: Location, document: Any) -> str | None:
    """Return an annotation file's format, or None for a caption file."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        if is_coco(document) and document.get("categories"):
            return "coco"
        return "label-studio" if LABEL_STUDIO_KEY.search(read_head(path)) else None
    if suffix == ".csv":
        return "open-images" if OPEN_IMAGES_HEADER.search(read_head(path)) else None
    return "yolo" if suffix in YAML_SUFFIXES else {".xml": "cvat", ".tar": "webdataset"}.get(suffix)


def _read_file(path: Location, options: ReadOptions) -> Dataset:
    document = read_json(path) if path.suffix.lower() == ".json" else None
    if (layout := _detect_file_format(path, document)) is None:
        return Dataset("captions", caption_file=(path, document))
    path = path.absolute()
    root, name = path.parent, decode_file_name(path.name)
    config = read_yaml_config(path) if layout == "yolo" else None
    if config:
        base = root / config.base_path
        if base.is_dir():
            root, config.base_path = base, ""
        source = DatasetSource(Folder(root), options)
        dataset = read_yolo(source, config)
    else:
        if root.name.lower() in ("annotations", "labels"):
            root, name = root.parent, f"{root.name}/{name}"
        source = DatasetSource(Folder(root), options, get_exact_subset(root.name), name, document)
        dataset = None if layout == "yolo" else _READERS[layout](source)
    if dataset is None:
        raise DatasetError(f"{path} is no {layout} annotation file. Give the dataset's directory.")
    if config and options.use_caption_files:
        read_caption_files(source, dataset)
    return dataset


def _read_format(source: DatasetSource, layout: str) -> Dataset:
    if (dataset := _READERS[layout](source)) is None:
        raise DatasetError(
            f"{source.folder.root} has no {layout} annotations. Correct --format, or leave it out."
        )
    return dataset


def _detect_format(source: DatasetSource) -> Dataset:
    datasets, errors = [], []
    for read in _BOX_READERS.values():
        try:
            if dataset := read(source):
                datasets.append(dataset)
        except DatasetError as error:
            errors.append(error)
    if errors:
        layouts = [dataset.layout for dataset in datasets if dataset.boxes]
        remedy = (
            f" To read only the {layouts[0]} files, give --format {layouts[0]}." if layouts else ""
        )
        raise DatasetError(f"{errors[0]}{remedy}")
    dataset = _select_dataset(source, datasets) if datasets else _read_without_boxes(source)
    check_unread_files(source, dataset)
    return dataset


def _select_dataset(source: DatasetSource, datasets: list[Dataset]) -> Dataset:
    """Return the format that labels the most images, if the others label no further image."""
    if len(datasets) == 1:
        return datasets[0]
    labelled = {d.layout: _get_image_keys(d, only_labelled=True) for d in datasets}
    is_devkit = any("ImageSets/Main/" in name for name in source.folder.ending(".txt"))
    best = max(
        datasets,
        key=lambda d: (
            len(labelled[d.layout]),
            d.layout == "yolo",
            is_devkit and d.layout == "voc",
        ),
    )
    covered = _get_image_keys(best, only_labelled=best.layout not in _LISTS_BACKGROUNDS)
    for other in datasets:
        if other is best or not other.boxes:
            continue
        if extra := sorted(labelled[other.layout] - covered):
            stem = get_sidecar_stem(f"{extra[0]}.")
            names = sorted(other.annotation_files, key=lambda name: get_sidecar_stem(name) != stem)
            raise DatasetError(
                f"{source.folder.path(names[0])} has {other.layout} boxes on {examples(extra, 2)}, "
                f"which the {best.layout} annotations lack. Give --format {best.layout} or "
                f"--format {other.layout}, or convert all labels to one format."
            )
        best.skipped.append(make_unused_entry(other.annotation_files, best.layout))
    return best


def _get_image_keys(dataset: Dataset, only_labelled: bool) -> set[str]:
    ids = {b.image_id for b in dataset.boxes if not b.crowd} if only_labelled else dataset.images
    images = (dataset.images[image_id] for image_id in ids)
    return {image.path or get_sidecar_stem(f"{image.file_name}.") for image in images}


def _read_without_boxes(source: DatasetSource) -> Dataset:
    """Tar files beside as many loose images are the archives that those came from."""
    loose_count = len(source.folder.photos)
    is_numbered = any(name[-5:-4].isdigit() for name in source.list_files(".tar"))
    shards = read_webdataset(source) if is_numbered or not loose_count else None
    if shards and len(shards.images) > loose_count:
        shards.skipped += [
            Skipped("image", name, "not in a shard") for name in source.folder.photos
        ]
        return shards
    dataset = read_plain_images(source)
    if loose_count and (archives := source.list_files(".tar")):
        dataset.skipped.append(make_unused_entry(archives, "photos"))
    return dataset
