"""Matching the image paths that annotation files give to the paths of a dataset."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import unquote, urlsplit

from data_catalog.readers.folder import MAX_DEPTH, PHOTO_SUFFIXES, strip_photo_suffix

_FOREIGN_PATH = re.compile(r"[/\\]|\.\.[/\\]|[A-Za-z][\w+]*:[/\\]")

# Given a reference and the indices of its equally good matches, return one index or None.
type Selector = Callable[[str, list[int]], int | None]


class PathIndex:
    """A hash index on path suffixes, so a lookup is O(1) however many files share a name.

    `paths` are absolute and `relative_paths` start at the dataset's root. A reference without an
    image extension matches any extension.
    """

    def __init__(self, paths: Sequence[str], relative_paths: Sequence[str]) -> None:
        self._paths, self._relative_paths = paths, relative_paths
        self._tables: dict[tuple[int | None, bool], dict[str, list[int]]] = {}

    def match_references(
        self, references: Iterable[str], select: Selector, allow_renamed_directory: bool
    ) -> dict[str, int]:
        """Return the index of the path for each of one file's references that has a match.

        A reference matches a path that ends with it. It also matches after a stale prefix, as
        `old/train/a.jpg` does `train/a.jpg`. If no reference matches in those ways, the images'
        directory was renamed, and absolute references match by their longest suffix; relative
        ones do only with `allow_renamed_directory`. Only the first way can share an image.
        """
        exact, prefixed, renamed = dict[str, list[int]](), dict[str, list[int]](), {}
        for reference in references:
            parts = _split_reference(reference)
            has_suffix = bool(parts) and parts[-1].endswith(PHOTO_SUFFIXES)
            depth, indices = self._find_longest_suffix(parts, has_suffix)
            if not indices:
                continue
            if depth == len(parts):
                exact[reference] = indices
            elif depth > 1 and (
                whole := self._get_table(None, has_suffix).get("/".join(parts[-depth:]))
            ):
                prefixed[reference] = whole
            elif allow_renamed_directory or _FOREIGN_PATH.match(reference):
                renamed[reference] = indices

        def select_all(candidates: dict[str, list[int]]) -> dict[str, int]:
            pairs = ((name, select(name, indices)) for name, indices in candidates.items())
            return {name: index for name, index in pairs if index is not None}

        matches, inexact = select_all(exact), select_all(prefixed)
        if not (matches or inexact):
            inexact = select_all(renamed)
        if inexact:
            counts = Counter([*matches.values(), *inexact.values()])
            matches |= {name: index for name, index in inexact.items() if counts[index] == 1}
        return matches

    def find_paths(self, reference: str) -> list[int]:
        """Return the indices of the paths that end with `reference`."""
        parts = _split_reference(reference)
        table = self._get_table(len(parts), parts[-1].endswith(PHOTO_SUFFIXES))
        return table.get("/".join(parts), [])

    def _find_longest_suffix(self, parts: list[str], has_suffix: bool) -> tuple[int, list[int]]:
        depth, indices = 0, list[int]()
        while depth < min(len(parts), 2 * MAX_DEPTH):
            longer = self._get_table(depth + 1, has_suffix).get("/".join(parts[-depth - 1 :]))
            if not longer:
                break
            depth, indices = depth + 1, longer
        return depth, indices

    def _get_table(self, depth: int | None, has_suffix: bool) -> dict[str, list[int]]:
        """Indices by the last `depth` path components, or by relative path if `depth` is None."""
        if (table := self._tables.get((depth, has_suffix))) is None:
            table = self._tables[depth, has_suffix] = defaultdict(list)
            for index, path in enumerate(self._paths if depth else self._relative_paths):
                key = "/".join(path.rsplit("/", depth)[-depth:]) if depth else path
                table[_normalize(key if has_suffix else strip_photo_suffix(key))].append(index)
        return table


def _split_reference(reference: str) -> list[str]:
    if "/" not in reference and "\\" not in reference:
        return [_normalize(reference)]
    if reference.startswith(("http://", "https://")):
        reference = unquote(urlsplit(reference.replace("[", "%5B").replace("]", "%5D")).path)
    parts = _normalize(reference).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")]


def _normalize(path: str) -> str:
    """Lower-case an image extension, and compose the accents that macOS stores decomposed."""
    if not path.endswith(PHOTO_SUFFIXES):
        stem = strip_photo_suffix(path)
        path = stem + path[len(stem) :].lower()
    return path if path.isascii() else unicodedata.normalize("NFC", path)
