"""A dataset's files, as the readers share them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from data_catalog.readers.folder import Folder, strip_photo_suffix
from data_catalog.readers.subsets import UNCLEAR, make_unclear_error
from schemas.dataset_settings import CaptionColumns
from schemas.formats import DatasetFormat
from schemas.locations import Location
from schemas.text_files import read_head, read_json

# Files sampled per directory to detect a format, so that detection reads O(directories) files.
_SAMPLED_SIDECARS, _SAMPLED_OTHER_FILES = 8, 64
_OUTPUT_FILE = re.compile(
    r"(.+/)(?:run|groups|pre-annotations|scores)\.json|((?:.+/)?snapshots/)[0-9a-f]{12}\.json"
)


@dataclass(frozen=True)
class ReadOptions:
    format: DatasetFormat | None = None
    caption_columns: CaptionColumns = field(default_factory=CaptionColumns)
    use_caption_files: bool = True  # those that a dataset's directory holds
    image_lists: Location | None = None  # they replace the subsets
    other_inputs: tuple[Location, ...] = ()  # not annotations, even if inside a dataset


class DatasetSource:
    """`annotation_file` is set if DATASET is one file, and is relative to `folder`.

    `document` is that file's content, if it is JSON.
    """

    def __init__(
        self,
        folder: Folder,
        options: ReadOptions,
        default_subset: str | None = None,
        annotation_file: str | None = None,
        document: Any = None,
    ) -> None:
        self.folder, self.options, self.annotation_file = folder, options, annotation_file
        self.default_subset, self._document = default_subset, document
        self.read_files: set[str] = set()
        self._heads: dict[str, str] = {}

    def list_files(self, *suffixes: str) -> list[str]:
        """Return the possible annotation files that no reader has taken."""
        if self.annotation_file:
            return [self.annotation_file] * self.annotation_file.lower().endswith(suffixes)
        return [name for name in self.folder.ending(*suffixes) if name not in self.read_files]

    def is_excluded(self, name: str) -> bool:
        """Whether the file is an output of owod, or an input given for another purpose."""
        return f"{name}/".startswith(self._input_prefixes + self._output_prefixes)

    def find_files(self, suffix: str, pattern: re.Pattern[str]) -> list[str]:
        """Return the sampled files that match `pattern`, and the unsampled ones beside them."""
        matches = []
        for names in group_by_directory(self.list_files(suffix)).values():
            sample = self.sample_files(names)
            if misses := {name for name in sample if not pattern.search(self.read_head(name))}:
                names = [n for n in names if n not in misses] if misses != set(sample) else []
            matches += names
        return matches

    def sample_files(self, names: list[str]) -> list[str]:
        sidecars, others = list[str](), list[str]()
        for name in names:
            (sidecars if self.is_sidecar(name) else others).append(name)
        return others[:_SAMPLED_OTHER_FILES] + sidecars[:_SAMPLED_SIDECARS]

    def read_head(self, name: str) -> str:
        if name not in self._heads:
            self._heads[name] = read_head(self.folder.locate(name))
        return self._heads[name]

    def read_json(self, name: str) -> Any:
        return self._document or read_json(self.folder.locate(name))

    def is_sidecar(self, name: str) -> bool:
        """Whether the file is named after an image, as `a.json` and `a.jpg.json` are."""
        return get_sidecar_stem(name) in self._image_stems

    def require_subset(self, subset: str | None, name: str) -> str:
        """Return `subset`, which the path `name` indicates, or the default."""
        if subset != UNCLEAR:
            return subset or self.default_subset or "train"
        if self.options.image_lists:
            return "train"
        raise make_unclear_error(self.folder.path(name), "its path names more than one")

    @cached_property
    def _image_stems(self) -> Collection[str]:
        return {name.rpartition("/")[2].rpartition(".")[0] for name in self.folder.photos}

    @cached_property
    def _input_prefixes(self) -> tuple[str, ...]:
        root = f"{self.folder.root}/"
        inputs = (self.options.image_lists, *self.options.other_inputs)
        paths = [str(path.resolve()).replace("\\", "/") for path in inputs if path]
        return tuple(f"{path[len(root) :]}/" for path in paths if path.startswith(root))

    @cached_property
    def _output_prefixes(self) -> tuple[str, ...]:
        """The catalogs, runs and results that owod has written inside the dataset."""
        matches = (
            _OUTPUT_FILE.fullmatch(n) for n in self.folder.ending(".json") if not self.is_sidecar(n)
        )
        return tuple({match[1] or match[2] for match in matches if match})


def get_sidecar_stem(name: str) -> str:
    return strip_photo_suffix(name.rpartition("/")[2].rpartition(".")[0])


def group_by_directory(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[name.rpartition("/")[0]].append(name)
    return groups
