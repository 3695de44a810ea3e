"""A YOLO dataset's class names and subset paths: Ultralytics' YAML, or Darknet's files."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from data_catalog.readers.folder import Folder
from data_catalog.readers.shapes import wrap_format_errors
from data_catalog.readers.source import DatasetSource
from data_catalog.readers.subsets import get_exact_subset
from data_catalog.readers.unread import is_box_text
from schemas.errors import DatasetError, examples, first_line
from schemas.locations import Location
from schemas.text_files import read_json, read_lines, read_text

YAML_SUFFIXES = (".yaml", ".yml")
_NAMES_FILE = re.compile(r".*\.names|_darknet\.labels|_?classes\.txt|labels\.txt", re.IGNORECASE)
_YAML_NULLS = ("", "null", "~", "None")


@dataclass
class YoloConfig:
    path: Location
    labels: dict[int, str]
    directory: str = ""  # that holds the file, relative to the dataset
    base_path: str = ""  # the `path` key
    subset_paths: dict[str, list[str]] = field(default_factory=dict)  # by the file's own keys
    keypoint_value_count: int = 0
    is_darknet: bool = False  # its paths start at the dataset's root, or at `directory`


def find_yolo_config(source: DatasetSource) -> YoloConfig | None:
    """The YAML file with `names` that is nearest to the top, else a file of class names."""
    configs: list[YoloConfig] = []
    names = sorted(source.list_files(*YAML_SUFFIXES), key=_rank_config_file)
    for name in names:
        directory = name.rpartition("/")[0]
        if configs and (not directory or name.count("/") > configs[0].directory.count("/") + 1):
            break
        if directory and not re.search("^names *:", source.read_head(name), re.MULTILINE):
            continue
        if config := read_yaml_config(source.folder.locate(name)):
            config.directory = directory
            configs.append(config)
            if not directory:
                break
    if other := next((c for c in configs if c.directory != configs[0].directory), None):
        raise DatasetError(
            f"{configs[0].path} and {other.path} describe two datasets. Give each as a DATASET."
        )
    return configs[0] if configs else _find_darknet_config(source)


def read_yaml_config(path: Location) -> YoloConfig | None:
    """Return None if the file has no `names`."""
    try:
        # BaseLoader keeps everything as text, so that classes `no` and `010` survive.
        document = yaml.load(read_text(path), Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise DatasetError(
            f"{path}, line {line}: not valid YAML ({first_line(error)}). Repair it."
        ) from None
    if not (isinstance(document, dict) and "names" in document):
        if path.stem.lower() == "data":
            raise DatasetError(f"{path} has no `names`. List the classes under that key.")
        return None
    names = document["names"]
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise DatasetError(f"{path}: `names` must be a list, or a mapping from 0, 1, 2 and on.")
    config = YoloConfig(path, _number_labels(names, document.get("nc"), path))
    config.subset_paths = _get_subset_paths(document)
    with wrap_format_errors(path, "YOLO YAML"):
        config.base_path = (
            "" if document.get("path", "") in _YAML_NULLS else document["path"].strip()
        )
        if (shape := document.get("kpt_shape", "")) not in _YAML_NULLS:
            config.keypoint_value_count = math.prod(map(int, shape))
    return config


def _rank_config_file(name: str) -> tuple[int, bool]:
    return name.count("/"), not name.rpartition("/")[2].lower().startswith("data.")


def _get_subset_paths(document: dict[str, Any]) -> dict[str, list[str]]:
    """CVAT makes a key of any subset name, and its value is a list file of the same name."""
    return {
        key: [str(path).strip() for path in (value if isinstance(value, list) else [value])]
        for key, value in document.items()
        if value not in _YAML_NULLS and (get_exact_subset(key) or value == f"{key}.txt")
    }


def _find_darknet_config(source: DatasetSource) -> YoloConfig | None:
    """Darknet and CVAT write `obj.names`; Label Studio and labelImg write `classes.txt`."""
    folder = source.folder
    candidates = folder.ending(".names", ".labels", ".txt")
    candidates = [name for name in candidates if _NAMES_FILE.fullmatch(name.rpartition("/")[2])]
    if not candidates or not any(_has_boxes(source, n) for n in source.list_files(".txt")):
        return None
    depth = min(name.count("/") for name in candidates)
    name, *others = [name for name in candidates if name.count("/") == depth]
    path, directory = folder.locate(name), name.rpartition("/")[0]
    names = read_lines(path)
    for other in others:
        if read_lines(folder.locate(other)) != names:
            raise DatasetError(
                f"{path} and {other} list different classes. Add a data.yaml with `names`."
            )
    settings, prefix = dict[str, Any](), f"{directory}/" if directory else ""
    for data_file in folder.ending(".data")[:1]:
        pairs = (line.partition("=") for line in read_lines(folder.locate(data_file)))
        settings = {key.strip(): value.strip() for key, _, value in pairs}
        settings.pop("eval", None)  # a metric's name
    config = YoloConfig(path, _number_labels(names, settings.get("classes"), path))
    config.labels = _read_label_studio_ids(folder, f"{prefix}notes.json", names) or config.labels
    config.subset_paths = _get_subset_paths(settings)
    config.directory, config.is_darknet = directory, True
    return config


def _has_boxes(source: DatasetSource, name: str) -> bool:
    return source.is_sidecar(name) and is_box_text(read_lines(source.folder.locate(name)))


def _read_label_studio_ids(folder: Folder, name: str, names: list[str]) -> dict[int, str] | None:
    """A project may number its classes with gaps, which only `notes.json` records."""
    if name not in folder.files:
        return None
    document = read_json(folder.locate(name))
    with wrap_format_errors(folder.path(name), "Label Studio notes"):
        categories = document.get("categories", ()) if isinstance(document, dict) else ()
        labels = {int(category["id"]): category["name"].strip() for category in categories}
    return labels if sorted(labels.values()) == sorted(names) else None


def _number_labels(names: list[str], class_count: object, path: Location) -> dict[int, str]:
    names = [name.strip() for name in names]
    if class_count not in (None, *_YAML_NULLS, str(len(names)), f"{len(names)}.0"):
        key = "nc" if path.suffix.lower() in YAML_SUFFIXES else "classes"
        raise DatasetError(
            f"{path}: `{key}` is {class_count} but there are {len(names)} names. Correct one."
        )
    if len(set(names)) < len(names):
        repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
        raise DatasetError(f"{path}: `names` repeats {examples(repeated)}. Give each its own name.")
    return dict(enumerate(names))
