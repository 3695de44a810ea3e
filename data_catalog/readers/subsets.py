"""The subset (train, val or test) that a file or directory name indicates."""

import re
from functools import lru_cache

from schemas.errors import DatasetError

HELD_OUT = ("val", "test")
UNCLEAR = "unclear"

_SUBSET_BY_KEYWORD = {
    keyword: subset
    for subset, keywords in {
        "train": "train training trainval valminusminival",
        "val": "val valid validate validation dev devel eval evaluation",
        "test": "test tests testing testdev holdout heldout",
    }.items()
    for keyword in keywords.split()
}
_KEYWORD = re.compile(
    rf"(?:mini|voc|coco)?({'|'.join(_SUBSET_BY_KEYWORD)})(?:set|data|dataset|images|imgs|split)?"
)
_SPLIT_KEYWORD = re.compile(r"(?<=hold)[-_ ](?=out)|(?<=held)[-_ ](?=out)|(?<=test)[-_ ](?=dev)")
_TRAIN_VAL = re.compile(r"(?<![a-z])train[-_+ ]val(?![a-z])")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


def get_exact_subset(name: str) -> str | None:
    """Return the subset if `name` is one keyword and an optional number, as `val2017` is."""
    match = _KEYWORD.fullmatch(_SPLIT_KEYWORD.sub("", name.lower()).rstrip("0123456789-_ "))
    return match and _SUBSET_BY_KEYWORD[match[1]]


@lru_cache(maxsize=4096)
def get_path_subset(directory: str, file_stem: str = "") -> str | None:
    """Return the subset that a relative path names, `UNCLEAR` if it names two, or None.

    Exact directory names and `file_stem` outrank directory names that only contain a keyword, so
    `train/test_tubes` is train and `train_data/val` is val.
    """
    parts = directory.split("/")
    strong = [*map(get_exact_subset, parts), _find_subset(file_stem)]
    subsets = [s for s in strong if s] or [s for s in map(_find_subset, parts) if s]
    if not subsets:
        return None
    # Inside `test`, a directory named `train` is a class, and nothing there may be trained on.
    return subsets[0] if subsets[0] in HELD_OUT or len(set(subsets)) == 1 else UNCLEAR


def get_directory_subset(path: str) -> str | None:
    """Return the subset that the directories of a file's relative path name."""
    return get_path_subset(path.rpartition("/")[0])


def get_reference_subset(reference: str) -> str | None:
    """Return the subset that an annotated path names in its last two directories.

    The others may be anything, such as `/home/dev`.
    """
    if "/" not in reference and "\\" not in reference:
        return None
    return get_directory_subset("/".join(reference.replace("\\", "/").split("/")[-3:]))


def get_file_subset(path: str) -> str | None:
    """Return the subset that an annotation file's directories and own name indicate."""
    directory, _, name = path.rpartition("/")
    return get_path_subset(directory, name.rpartition(".")[0])


def make_unclear_error(where: object, cause: str) -> DatasetError:
    return DatasetError(
        f"Cannot tell the subset of {where}: {cause}. Rename it so that its path names exactly one "
        "of train, val and test, or give --image-lists, a directory with train.txt and val.txt."
    )


def _find_subset(name: str) -> str | None:
    text = _SPLIT_KEYWORD.sub("", _CAMEL_CASE_BOUNDARY.sub(" ", name).lower())
    matches = map(_KEYWORD.fullmatch, re.findall(r"[a-z]+", _TRAIN_VAL.sub("trainval", text)))
    subsets = {_SUBSET_BY_KEYWORD[match[1]] for match in matches if match}
    if len(subsets) > 1:
        return UNCLEAR if "train" in subsets else "test"
    return next(iter(subsets), None)
