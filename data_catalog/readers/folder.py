"""One listing of a dataset's folder, shared by the readers."""

import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain

from schemas.errors import DatasetError
from schemas.image_paths import escape_path
from schemas.locations import Location, S3Path, files_in

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".jfif",
                  ".jpe", ".mpo", ".jp2", ".heic", ".heif", ".hif", ".avif")  # fmt: skip
MAX_DEPTH = 32
_REQUESTS_AT_ONCE = 32
_SURROGATES_TO_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


class Folder:
    """`files` are sorted POSIX paths relative to `root`, without hidden and system files.

    A file name that is not UTF-8 is listed as Latin-1, so open files through `path` or `locate`.
    """

    def __init__(self, root: Location) -> None:
        self.root = root.resolve()
        self._root_text, self._disk_names = str(self.root), dict[str, str]()
        if isinstance(self.root, S3Path):
            listed = files_in(self.root, recursive=True)
            self.files = [name for name in listed if all(map(is_visible, name.split("/")))]
        else:
            names = list(_walk(str(self.root), "", ()))
            for disk_name in [n for n in names if not n.isascii() and escape_path(n) != n]:
                name = decode_file_name(disk_name)
                is_taken = name in self._disk_names or (self.root / name).exists()
                self._disk_names[escape_path(disk_name) if is_taken else name] = disk_name
            renamed = set(self._disk_names.values())
            self.files = sorted([*(n for n in names if n not in renamed), *self._disk_names])

    def ending(self, *suffixes: str) -> list[str]:
        """The files with one of these lower-case extensions, in any letter case."""
        return sorted(chain.from_iterable(self._files_by_suffix.get(s, ()) for s in suffixes))

    @cached_property
    def _files_by_suffix(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in self.files:
            groups[name[name.rfind(".") :].lower()].append(name)
        return groups

    def path(self, name: str) -> str:
        """The value of `images.path`."""
        return escape_path(f"{self._root_text}/{self._disk_names.get(name, name)}")

    def locate(self, name: str) -> Location:
        return self.root / self._disk_names.get(name, name)

    def list_images(self, directory: str) -> list[str]:
        """The images at any depth in `directory`, which is "" for the root."""
        if not directory:
            return self.photos
        # "0" is the character after "/".
        start, stop = (bisect_left(self.photos, directory + end) for end in "/0")
        return self.photos[start:stop]

    def map[Item, Result](
        self, read: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """For reading many small files, each of which waits for the network if it is on S3."""
        if isinstance(self.root, S3Path):
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                yield from pool.map(read, items)
        else:
            yield from map(read, items)

    @cached_property
    def photos(self) -> list[str]:
        return self.ending(*PHOTO_SUFFIXES)

    def by_stem(self, suffix: str) -> dict[str, str]:
        """Files with this suffix in any letter case, by their path without it."""
        return {name[: -len(suffix)]: name for name in self.ending(suffix)}


def decode_file_name(name: str) -> str:
    """Replace the surrogates of `os.fsdecode` with the Latin-1 characters of the same bytes."""
    return name.translate(_SURROGATES_TO_LATIN_1)


def strip_photo_suffix(name: str) -> str:
    """Only a photo's extension goes: Roboflow's `a_jpg.rf.1f3c` keeps its dots."""
    return name.rpartition(".")[0] if name.lower().endswith(PHOTO_SUFFIXES) else name


def photo_ids(names: Iterable[str]) -> dict[str, str]:
    """Each file's id: its path without the extension, unless another photo shares that."""
    stems = {name: strip_photo_suffix(name) for name in names}
    counts = Counter(stems.values())
    return {name: stem if counts[stem] == 1 else name for name, stem in stems.items()}


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _walk(folder: str, prefix: str, parents: tuple[str, ...]) -> Iterable[str]:
    real = os.path.realpath(folder)
    if real in parents:  # a link back up the tree
        return
    if len(parents) > MAX_DEPTH:
        raise DatasetError(f"{folder} is more than {MAX_DEPTH} folders deep. Move it up.")
    with os.scandir(folder) as entries:
        visible = [e for e in entries if is_visible(e.name)]
    for entry in visible:
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*parents, real))
        else:
            yield prefix + entry.name
