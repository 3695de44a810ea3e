"""Attaching captions to a dataset's images, and finding the caption files that it holds."""

import re
from collections.abc import Iterable

from data_catalog.readers.captions import CAPTION_SUFFIXES, MissingColumnsError, read_captions
from data_catalog.readers.dataset import Caption, Dataset, ImageEntry, Skipped
from data_catalog.readers.image_finder import ImageFinder
from data_catalog.readers.source import DatasetSource
from data_catalog.readers.subsets import HELD_OUT, get_file_subset
from schemas.errors import DatasetError, examples
from schemas.progress import note

_CAPTION_FILE = re.compile(
    r"(?:.*[-_. ])?captions?(?:[-_. ].*)?\.\w+"
    r"|metadata\.(?:csv|jsonl|parquet)"
    r"|(?!.*lemma).*\.token(?:\.txt)?"
)


def is_caption_file(name: str) -> bool:
    return bool(_CAPTION_FILE.fullmatch(name.rpartition("/")[2].lower()))


def attach_captions(
    dataset: Dataset, captions: list[Caption], images: Iterable[ImageEntry], where: object
) -> list[Caption]:
    """Return one file's captions keyed by image id. Those for no image are listed as skipped."""
    names = dict.fromkeys([entry.image for entry in captions])
    matches = ImageFinder(images).find_images(names, where)
    if len(matches) == len(names) and all(
        name == image.image_id for name, image in matches.items()
    ):
        return captions
    orphans = [entry.image for entry in captions if entry.image not in matches]
    dataset.skipped += [Skipped("caption", name, "no such image") for name in orphans]
    return [Caption(matches[name].image_id, text) for name, text in captions if name in matches]


def make_unmatched_error(dataset: Dataset, captions: list[Caption], where: object) -> DatasetError:
    names = (image.file_name or image.image_id for image in dataset.images.values())
    return DatasetError(
        f"{where}: no caption names an image of the dataset. Captions name "
        f"{examples((entry.image for entry in captions), 2)}; the images are {examples(names, 2)}. "
        "Correct the names, or choose another column with --set caption_columns.image=NAME."
    )


def read_caption_files(source: DatasetSource, dataset: Dataset) -> None:
    """Add the captions of the files that are named as caption files are, at any depth."""
    folder, columns = source.folder, source.options.caption_columns
    by_name = {image.file_name: image for image in dataset.images.values()}
    seen, unmatched = set[Caption](), None
    for name in folder.ending(*CAPTION_SUFFIXES):
        directory, _, base_name = name.rpartition("/")
        base_name = base_name.lower()
        if not is_caption_file(name) or source.is_sidecar(name) or source.is_excluded(name):
            continue
        path = folder.locate(name)
        try:
            captions = read_captions(path, columns, prefer_file_names=bool(dataset.images))
        except MissingColumnsError as error:
            is_named_captions = base_name.partition(".")[0] == "captions"
            if is_named_captions or (base_name.startswith("metadata") and columns.text):
                raise
            note(f"No captions were read from one file. {error}")
            continue
        if not dataset.images:  # the captions stand for their own images
            dataset.captions += captions
            continue
        # The file's names start at its own directory.
        scope = folder.list_images(directory) if directory else ()
        paths = ((f"{directory}/{entry.image}", entry) for entry in captions)
        captions = [Caption(by_name[p].image_id, e.text) if p in by_name else e for p, e in paths]
        images = [by_name[n] for n in scope if n in by_name]
        images = images or _select_subset(dataset.images.values(), get_file_subset(name))
        attached = attach_captions(dataset, captions, images, path)
        if not attached:
            unmatched = make_unmatched_error(dataset, captions, path)
        # A download may hold the same captions in two formats.
        dataset.captions += [entry for entry in attached if entry not in seen]
        seen.update(attached)
    if unmatched and not dataset.captions:
        raise unmatched


def _select_subset(images: Iterable[ImageEntry], subset: str | None) -> list[ImageEntry]:
    """The images that `captions_val.csv` may name: those of val, if the dataset has any."""
    images = list(images)
    if subset not in ("train", *HELD_OUT):
        return images
    return [image for image in images if image.subset == subset] or images
