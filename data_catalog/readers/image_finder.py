"""Finding the image that a caption, list entry or detection names."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

from data_catalog.readers.dataset import ImageEntry
from data_catalog.readers.folder import decode_file_name, strip_photo_suffix
from data_catalog.readers.path_index import PathIndex
from data_catalog.readers.subsets import get_directory_subset, get_reference_subset
from schemas.errors import DatasetError
from schemas.image_paths import get_file_path

# COCO 2017 holds the files of COCO 2014 without this prefix.
_COCO_2014_PREFIX = re.compile(r".*COCO_[a-z]+2014_")
_RESPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    strip_photo_suffix,  # the images were converted to another format
    lambda name: _COCO_2014_PREFIX.sub("", name),
)


class ImageFinder:
    """Finds an image by its id, else by its file's path, name or stem."""

    def __init__(self, images: Iterable[ImageEntry]) -> None:
        self._by_id = {image.image_id: image for image in images}
        self._images = list(self._by_id.values())

    def find_images(
        self, names: Iterable[str], where: object, allow_renamed_directory: bool = False
    ) -> dict[str, ImageEntry]:
        """Return the image for each of one file's `names` that has one."""
        matches, file_names = {}, []
        for name in dict.fromkeys(names):
            # A table tool may have turned 139 into 139.0.
            if image := self._by_id.get(name) or self._by_id.get(name.removesuffix(".0")):
                matches[name] = image
            else:
                file_names.append(name)
        return matches | self.find_files(file_names, where, allow_renamed_directory)

    def find_files(
        self, names: list[str], where: object, allow_renamed_directory: bool = False
    ) -> dict[str, ImageEntry]:
        """As `find_images`, but no name is taken for an id."""

        def select(name: str, indices: list[int]) -> int | None:
            if subset := get_reference_subset(name):
                paths = ((index, self._relative_paths[index]) for index in indices)
                indices = [i for i, path in paths if get_directory_subset(path) in (None, subset)]
            if len(indices) > 1:
                relative_path = name.replace("\\", "/").removeprefix("./")
                indices = [
                    i for i in indices if self._relative_paths[i] == relative_path
                ] or indices
            if len(indices) > 1:
                first, second = (self._relative_paths[index] for index in indices[:2])
                raise DatasetError(
                    f"{where}: {name!r} fits both {first} and {second}. "
                    "Give its directory and extension too."
                )
            return indices[0] if indices else None

        matches: dict[str, int] = {}
        for respell in _RESPELLINGS:
            spellings = {name: respell(name) for name in names if name not in matches}
            if not spellings:
                break
            # Matched names stay in the batch: they show that no directory was renamed.
            batch = dict.fromkeys([*matches, *spellings.values()])
            indices = self._index.match_references(batch, select, allow_renamed_directory)
            taken = set(matches.values())
            for name, spelling in spellings.items():
                if spelling in indices and indices[spelling] not in taken:
                    matches[name] = indices[spelling]
        return {name: self._images[index] for name, index in matches.items()}

    @cached_property
    def _relative_paths(self) -> list[str]:
        names = (image.file_name or image.path or image.image_id for image in self._images)
        return [name.replace("\\", "/") for name in names]

    @cached_property
    def _index(self) -> PathIndex:
        paths = [
            _decode_path(image.path) if image.path else relative_path
            for image, relative_path in zip(self._images, self._relative_paths, strict=True)
        ]
        return PathIndex(paths, self._relative_paths)


def _decode_path(path: str) -> str:
    path = path.replace("\\", "/")
    return decode_file_name(get_file_path(path)) if "\ufffd" in path else path
