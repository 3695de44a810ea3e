"""The images of each subset of a YOLO dataset."""

import posixpath
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from pathlib import PurePosixPath

from data_catalog.readers.image_locator import ImageLocator
from data_catalog.readers.source import DatasetSource, get_sidecar_stem
from data_catalog.readers.subsets import (
    UNCLEAR,
    get_exact_subset,
    get_path_subset,
)
from data_catalog.readers.yolo_config import YoloConfig
from schemas.errors import DatasetError, examples
from schemas.progress import note
from schemas.text_files import read_lines

_ROBOFLOW_VALID_PATH = "../valid/images"  # written whether or not the export has that subset


class YoloSubsets:
    def __init__(self, source: DatasetSource, config: YoloConfig) -> None:
        self._source, self._folder, self._config = source, source.folder, config
        self._locator = ImageLocator(source.folder)
        self._directories = (config.directory, "") if config.is_darknet else (config.directory,)

    def list_images(self) -> list[tuple[str, str | None]]:
        """Return (image, subset) pairs. The subset is None if the image's directory decides."""
        subset_paths = self._config.subset_paths or self._find_lists()
        if not subset_paths:
            scope = "" if self._config.is_darknet else self._config.directory
            return [(name, None) for name in self._folder.list_images(scope)]
        by_subset: dict[str | None, dict[str, None]] = {}
        for key, paths in subset_paths.items():
            subset = get_path_subset("", key)
            if subset == UNCLEAR:
                subset = self._source.require_subset(subset, f"{key}.txt")
            images = by_subset.setdefault(subset, {})
            images |= {name: None for path in paths for name in self._list_path(path, subset)}
        for subset in ("val", "test"):
            if (
                by_subset.get(subset)
                and by_subset[subset].keys() == by_subset.get("train", {}).keys()
            ):
                note(f"{self._config.path}: {subset} names the training images, so it is not used.")
                del by_subset[subset]
        if by_subset.get("test") and by_subset["test"].keys() == by_subset.get("val", {}).keys():
            del by_subset["test"]
        pairs = [(name, subset) for subset, names in by_subset.items() for name in names]
        if not by_subset.get("test"):  # a `test` directory counts even where the config omits it
            held_out = by_subset.get("val", {})
            directories = (
                posixpath.join(self._config.directory, d) for d in ("test", "images/test")
            )
            tests = (name for path in directories for name in self._folder.list_images(path))
            pairs += [(name, "test") for name in tests if name not in held_out]
        return pairs

    def _find_lists(self) -> dict[str, list[str]]:
        """Return the image lists, such as `train.txt`, that stand beside the config."""
        lists = {}
        for stem, name in self._folder.by_stem(".txt").items():
            directory, _, key = stem.rpartition("/")
            is_beside = directory in self._directories
            if is_beside and get_exact_subset(key) and not self._source.is_sidecar(name):
                lists[key] = [name.rpartition("/")[2]]
        return lists

    def _list_path(self, path: str, subset: str | None) -> list[str]:
        candidates = list(dict.fromkeys(self._list_candidates(path)))
        for name in candidates:
            if name.lower().endswith(".txt") and name in self._file_names:
                return self._read_list(name, subset)
            if images := self._folder.list_images(name):
                return images
        is_darknet = self._config.is_darknet  # its template names a `valid` list
        if subset == "test" or (subset == "val" and (is_darknet or path == _ROBOFLOW_VALID_PATH)):
            return []
        tried = ", ".join(map(self._folder.path, candidates))
        raise DatasetError(
            f"{self._config.path}: no photos at {path!r}. Tried {tried}. Correct the path."
        )

    def _list_candidates(self, path: str) -> Iterator[str]:
        """Paths often start with `..` or another machine's directories, so each suffix is tried."""
        bases = [*_list_suffixes(self._config.base_path), ""]
        for suffix in _list_suffixes(path) or [""]:
            for directory, base in product(self._directories, bases):
                yield "/".join(filter(None, (directory, base, suffix)))

    def _read_list(self, name: str, subset: str | None) -> list[str]:
        lines = read_lines(self._folder.locate(name))
        if not lines and subset == "train":
            raise DatasetError(f"{self._folder.path(name)} is empty. List the training images.")
        located = {}
        for line in lines:  # Ultralytics resolves `./` from the list's directory
            path = posixpath.normpath(
                posixpath.join(posixpath.dirname(name), line.replace("\\", "/"))
            )
            if path in self._file_names:
                located[line] = path
        if remaining := [line for line in lines if line not in located]:
            # A `./` line has no stale prefix to remove.
            stale = [line for line in remaining if not (located and line.startswith("./"))]
            located |= self._locator.locate_images(name.rpartition("/")[2], stale, subset)
        # An image that has a label file is listed as skipped.
        absent = [
            line
            for line in remaining
            if line not in located
            and get_sidecar_stem(line.replace("\\", "/")) not in self._label_stems
        ]
        if absent and subset != "test":
            raise DatasetError(
                f"{self._folder.path(name)} lists {len(absent)} missing photos: "
                f"{examples(absent)}. Add or unlist them."
            )
        return list(located.values())

    @cached_property
    def _file_names(self) -> set[str]:
        return set(self._folder.files)

    @cached_property
    def _label_stems(self) -> set[str]:
        return set(map(get_sidecar_stem, self._folder.ending(".txt")))


def _list_suffixes(path: str) -> list[str]:
    parts = [p for p in PurePosixPath(path.replace("\\", "/")).parts if p not in ("..", "/")]
    # A bare `images` would take in every subset of a layout that keeps them under it.
    starts = range(len(parts) - (len(parts) > 1 and parts[-1] == "images"))
    return ["/".join(parts[start:]) for start in starts]
