"""YOLO and Darknet: class names, and a text file of boxes for each image."""

from data_catalog.readers.dataset import Box, Dataset, Skipped
from data_catalog.readers.image_locator import ImageLocator
from data_catalog.readers.records import NOT_FOUND, ImageRecord, build_dataset
from data_catalog.readers.shapes import require_fractions
from data_catalog.readers.source import DatasetSource, group_by_directory
from data_catalog.readers.unread import is_box_text
from data_catalog.readers.yolo_config import YoloConfig, find_yolo_config
from data_catalog.readers.yolo_subsets import YoloSubsets
from schemas.errors import DatasetError
from schemas.locations import Location
from schemas.text_files import read_head, read_text

_MIRRORED_DIRECTORIES = (
    ("/images/", "/labels/"),
    ("/JPEGImages/", "/labels/"),
    ("/Images/", "/Labels/"),
)


def read_yolo(source: DatasetSource, config: YoloConfig | None = None) -> Dataset | None:
    """`config` is given if DATASET is the YAML file."""
    folder, config = source.folder, config or find_yolo_config(source)
    if config is None:
        return None
    label_by_image, images_by_label = _find_label_files(source), dict[str, str]()
    config_name, records = f"{config.directory}/{config.path.name}".lstrip("/"), []
    for image, subset in YoloSubsets(source, config).list_images():
        name = label_by_image.get(image)
        if name and images_by_label.setdefault(name, image) != image:
            raise DatasetError(
                f"{folder.path(name)} fits both {images_by_label[name]} and {image}. Rename one."
            )
        records.append(ImageRecord(name or config_name, image, subset, image_name=image))
    if not images_by_label:
        raise DatasetError(
            f"{config.path}: no photo has a label file. Put them beside the images, or in `labels` "
            "directories beside `images`."
        )

    def read_record_boxes(record: ImageRecord) -> list[Box]:
        image_id = record.reference.rpartition(".")[0]
        return _read_boxes(folder.locate(record.annotation_name), image_id, config)

    labelled = [record for record in records if record.annotation_name in images_by_label]
    for record, boxes in zip(labelled, folder.map(read_record_boxes, labelled), strict=True):
        record.boxes = boxes
    dataset = build_dataset(source, "yolo", records)
    dataset.annotation_files = list(images_by_label)
    dataset.labels = list(config.labels.values())
    dataset.categories = [(str(index), label) for index, label in config.labels.items()]
    source.read_files.update(images_by_label)
    dataset.skipped += _list_unused_labels(source, label_by_image, images_by_label)
    return dataset


def _find_label_files(source: DatasetSource) -> dict[str, str]:
    """Return each image's label file. If none is where YOLO expects it, any directory will do."""
    folder, by_stem = source.folder, source.folder.by_stem(".txt")
    if pairs := {i: name for i in folder.photos if (name := _find_label_file(i, by_stem))}:
        return pairs
    sidecars = filter(source.is_sidecar, by_stem.values())
    return {image: name for name, image in ImageLocator(folder).pair_sidecars(sidecars).items()}


def _find_label_file(image: str, label_files: dict[str, str]) -> str | None:
    """In the matching `labels` directory, else beside the image."""
    stem = image.rpartition(".")[0]
    for images, labels in _MIRRORED_DIRECTORIES:
        before, separator, after = f"/{stem}".rpartition(images)
        if separator and (name := label_files.get(f"{before}{labels}{after}"[1:])):
            return name
    return label_files.get(stem) or label_files.get(f"labels/{stem}")


def _list_unused_labels(
    source: DatasetSource, label_by_image: dict[str, str], used: dict[str, str]
) -> list[Skipped]:
    """Label files whose image is missing, or is in no subset."""
    folder, directories = source.folder, group_by_directory(used)
    unused = [name for name in folder.ending(".txt") if name not in used]
    if not unused:
        return []
    images = {name: image for image, name in label_by_image.items()}
    names = [
        name
        for name in unused
        if name in images or name.rpartition("/")[0] in directories or "/labels/" in f"/{name}"
    ]
    skipped = []
    for name, head in zip(names, folder.map(read_head, map(folder.locate, names)), strict=True):
        lines = [line for line in head.split("\n") if line.strip()]
        if is_box_text(lines) or (not lines and "/" in name):
            source.read_files.add(name)
            reason = "in no subset that the config lists" if name in images else NOT_FOUND
            skipped.append(Skipped("image", images.get(name, name), reason))
    return skipped


def _read_boxes(path: Location, image_id: str, config: YoloConfig) -> list[Box]:
    boxes = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if words := line.split():
            try:
                boxes.append(_parse_box(image_id, [float(word) for word in words], config))
            except ValueError as error:
                raise DatasetError(f"{path}, line {number}: {error}. Repair the line.") from None
    return boxes


def _parse_box(image_id: str, row: list[float], config: YoloConfig) -> Box:
    index, *values = row
    label = config.labels.get(int(index)) if index.is_integer() else None
    if label is None:
        raise ValueError(f"class {index:g} is not between 0 and {max(config.labels, default=0)}")
    if len(values) > 4:
        if config.keypoint_value_count not in (0, len(values) - 4):
            raise ValueError(f"`kpt_shape` needs {config.keypoint_value_count} keypoint values")
        if config.keypoint_value_count or _has_visibility_flags(values[4:]):
            values = values[:4]
    require_fractions(values)
    if len(values) == 4:
        x, y, w, h = values
        return Box(image_id, label, x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    if len(values) < 6 or len(values) % 2:
        raise ValueError("expected a class and either 4 numbers or a polygon")
    xs, ys = values[0::2], values[1::2]
    return Box(image_id, label, min(xs), min(ys), max(xs), max(ys))


def _has_visibility_flags(values: list[float]) -> bool:
    """Label Studio writes (x, y, visibility) keypoints and no `kpt_shape`."""
    flags = set(values[2::3])
    return not len(values) % 3 and flags <= {0, 1, 2} and (2 in flags or not any(values))
