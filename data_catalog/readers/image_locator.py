"""Finding the image files that a dataset's annotation files refer to."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Container, Iterable
from functools import cached_property

from data_catalog.readers.folder import Folder
from data_catalog.readers.path_index import PathIndex
from data_catalog.readers.source import group_by_directory
from data_catalog.readers.subsets import (
    UNCLEAR,
    get_directory_subset,
    get_path_subset,
    get_reference_subset,
)
from schemas.errors import DatasetError

_IMAGE_DIRECTORIES = {"JPEGImages", "images"}
_MASK_DIRECTORIES = {"SegmentationClass", "SegmentationObject"}  # VOC names masks as their images


class ImageLocator:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._indexes: dict[str, tuple[list[str], PathIndex]] = {}

    def locate_images(
        self,
        annotation_name: str,
        references: Collection[str],
        subset: str | None,
        directory_hint: str | None = None,
        excluded: Container[str] = (),
    ) -> dict[str, str]:
        """Return the image's name in the folder for each reference that has one.

        The search starts in the annotation file's directory, and moves up until one matches.
        It takes no image from the directory of another subset, unless the reference names that
        directory or `subset` has no directory. `directory_hint` breaks ties.
        """
        directory, _, file_name = annotation_name.rpartition("/")
        hint = directory_hint or file_name.rpartition(".")[0]
        context = {*directory.split("/"), hint}
        subset = None if subset == UNCLEAR else subset
        is_confined = subset in self._directory_subsets

        def rank(name: str) -> tuple[int, bool, bool]:
            parent = name.rpartition("/")[0]
            parts = parent.split("/")
            named_count = sum(bool(part) and (part in context or part in hint) for part in parts)
            is_usual = parent == directory or parts[-1] in _IMAGE_DIRECTORIES
            return named_count, get_path_subset(parent) == subset, is_usual

        def select(reference: str, indices: list[int]) -> int | None:
            if len(indices) > 1 and hint:
                indices = index.find_paths(f"{hint}/{reference}") or indices
            indices = [i for i in indices if names[i] not in excluded]
            named = get_reference_subset(reference)
            if subset or named:
                allowed = (None, UNCLEAR, subset, named)
                own = [i for i in indices if get_directory_subset(names[i]) in allowed]
                indices = own if own or named or is_confined else indices
            if len(indices) > 1:
                indices.sort(key=lambda i: rank(names[i]), reverse=True)
                if rank(names[indices[0]]) == rank(names[indices[1]]):
                    raise DatasetError(
                        f"{self._folder.path(annotation_name)}: {reference!r} fits both "
                        f"{names[indices[0]]} and {names[indices[1]]}. Rename one, or give the "
                        "image's directory and extension in the annotation."
                    )
            return indices[0] if indices else None

        # A path from the annotation file may leave its directory.
        paths = {r: r.replace("\\", "/") for r in references if r.startswith("..")}
        paths = {r: posixpath.normpath(posixpath.join(directory, p)) for r, p in paths.items()}
        located = {r: path for r, path in paths.items() if path in self._image_names}
        remaining = [reference for reference in references if reference not in located]
        scope = directory
        while remaining:
            names, index = self._get_index(scope)
            matches = index.match_references(remaining, select, True) if names else {}
            located |= {reference: names[i] for reference, i in matches.items()}
            if matches or not scope:
                break
            scope = scope.rpartition("/")[0]
        return located

    def pair_sidecars(self, annotation_names: Iterable[str]) -> dict[str, str]:
        """Return the image of the same stem for each per-image annotation file that has one."""
        by_stem = defaultdict[str, list[str]](list)
        for name in self._folder.photos:
            by_stem[name.rpartition(".")[0]].append(name)
        pairs, unpaired = {}, []
        for name in annotation_names:
            if len(images := by_stem.get(name.rpartition(".")[0], [])) == 1:
                pairs[name] = images[0]
            else:
                unpaired.append(name)
        paired_images = set(pairs.values())
        for directory, names in group_by_directory(unpaired).items():
            stems = {name.rpartition("/")[2].rpartition(".")[0]: name for name in names}
            subset, hint = get_path_subset(directory), directory.rpartition("/")[2]
            prefix = f"{directory}/" if directory else ""
            located = self.locate_images(prefix, stems, subset, hint, paired_images)
            pairs |= {stems[stem]: image for stem, image in located.items()}
        return pairs

    def _get_index(self, directory: str) -> tuple[list[str], PathIndex]:
        if directory not in self._indexes:
            names = self._folder.list_images(directory)
            names = [name for name in names if _MASK_DIRECTORIES.isdisjoint(name.split("/"))]
            root = f"{self._folder.root}/"
            self._indexes[directory] = names, PathIndex([root + name for name in names], names)
        return self._indexes[directory]

    @cached_property
    def _image_names(self) -> set[str]:
        return set(self._folder.photos)

    @cached_property
    def _directory_subsets(self) -> set[str]:
        subsets = map(get_path_subset, group_by_directory(self._folder.files))
        return set(filter(None, subsets))
