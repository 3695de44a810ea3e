"""Text files that say which images are for training and which for testing."""

from collections import Counter
from collections.abc import Collection, Container

from data_catalog.readers.dataset import ImageEntry
from data_catalog.readers.folder import strip_photo_suffix
from data_catalog.readers.image_finder import ImageFinder
from data_catalog.readers.subsets import get_exact_subset
from schemas.errors import DatasetError, examples
from schemas.locations import Location, files_in
from schemas.text_files import read_lines

LIST_NAMES = ("trainval", "train", "val", "test")


def text_files(folder: Location) -> list[Location]:
    names = files_in(folder) if folder.is_dir() else ()
    return [folder / n for n in names if n.lower().endswith(".txt") and not n.startswith(".")]


def list_files(folder: Location) -> dict[str, Location]:
    """By `LIST_NAMES`. Where one is absent, a synonym such as `Validation.txt` stands for it."""
    files = {path.stem.lower(): path for path in text_files(folder)}
    lists = {name: files[name] for name in LIST_NAMES if name in files}
    synonyms: dict[str, Location] = {}
    for stem, path in files.items():
        # `default` is CVAT's unnamed subset. Flickr's lists are like `Flickr_8k.devImages.txt`.
        subset = "train" if stem == "default" else get_exact_subset(stem.rpartition(".")[2])
        if stem in LIST_NAMES or not subset or subset in lists:
            continue
        if synonyms.setdefault(subset, path) != path:
            raise DatasetError(
                f"{synonyms[subset]} and {path} both list {subset} images. "
                f"Join them as {subset}.txt."
            )
    return lists | synonyms


def apply_image_lists(
    images: Collection[ImageEntry],
    files: dict[str, Location],
    optional_test: bool = False,
    skipped_stems: Container[str] = (),
) -> None:
    """Set each image's subset and repeats from the lists.

    `optional_test` allows for VOC 2012, whose test list names images that have no annotation.
    `skipped_stems` are images that are listed as skipped already.
    """
    find = ImageFinder(images)
    listed = {
        name: listed_images(find, path, name == "val", skipped_stems)
        for name, path in files.items()
        if not (
            name == "test" and optional_test and not find.find_images(read_lines(path), path, True)
        )
    }
    # As in the benchmarks, `trainval` is all for training wherever there is a test list.
    if trainval := listed.pop("trainval", None):
        held_out = Counter[str]() if "test" in listed else listed.get("val", Counter())
        listed["train"] = Counter({i: n for i, n in trainval.items() if i not in held_out})
        listed["val"] = held_out
    set_subsets(images, listed, files)


def listed_images(
    find: ImageFinder,
    path: Location,
    may_be_empty: bool = False,
    skipped_stems: Container[str] = (),
) -> Counter[str]:
    """How many times the file names each image id."""
    lines = read_lines(path)
    images = find.find_images(lines, path, allow_renamed_directory=True)
    if not (lines or may_be_empty):
        raise DatasetError(f"{path} is empty. List its images, or delete it.")
    absent = [line for line in lines if line not in images]
    if absent := [
        n for n in absent if strip_photo_suffix(n.rpartition("/")[2]) not in skipped_stems
    ]:
        raise DatasetError(
            f"{path} lists {len(absent)} images that the dataset lacks: {examples(absent)}. "
            "Add them, or take them off the list."
        )
    return Counter(images[line].image_id for line in lines if line in images)


def set_subsets(
    images: Collection[ImageEntry], listed: dict[str, Counter[str]], files: dict[str, Location]
) -> None:
    for name in ("val", "test"):
        if both := sorted(listed.get("train", {}).keys() & listed.get(name, {}).keys()):
            raise DatasetError(
                f"{files[name]}: {len(both)} of its images are listed for training too: "
                f"{examples(both)}. Keep each in one list."
            )
    for image in images:
        holders = (s for s in ("train", "test", "val") if image.image_id in listed.get(s, ()))
        image.subset = next(holders, "unlisted")
        image.repeats = listed[image.subset][image.image_id] if image.subset in listed else 1
