"""Reading and checking everything that a `prepare` is given, before any model loads."""

from dataclasses import dataclass

import pyarrow as pa

from data_catalog.corpus import Corpus, read_corpus
from data_catalog.overrides import DEFAULT_FILE, Overrides, read_overrides
from data_catalog.readers.attributes import read_attributes
from data_catalog.readers.source import ReadOptions
from schemas.errors import DatasetError, examples
from schemas.locations import locate
from schemas.prepare_settings import PrepareSettings
from schemas.tables import ATTRIBUTES

_GENERATORS = ("blip", "clip-tags")


@dataclass(frozen=True)
class Inputs:
    corpus: Corpus
    attributes: pa.Table
    overrides: Overrides
    to_caption: list[str]  # image ids


def read_inputs(settings: PrepareSettings) -> Inputs:
    named = settings.captions in ("auto", "none", *_GENERATORS)
    caption_file = None if named else locate(settings.captions)
    options = ReadOptions(
        settings.format,
        settings.caption_columns,
        use_caption_files=settings.captions == "auto",
        other_inputs=tuple(filter(None, (settings.attributes, settings.catalog))),
    )
    corpus = read_corpus(
        settings.datasets, settings.split, caption_file, settings.image_lists, options
    )
    if named and settings.captions != "auto":
        corpus.data.captions.clear()

    photos = [image for image in corpus.data.images.values() if image.path]
    flags = [f"--{name}" for name in ("features", "ground", "regions") if getattr(settings, name)]
    flags += [f"--captions {settings.captions}"] * (settings.captions in _GENERATORS)
    if flags and not photos:
        raise DatasetError(
            f"{flags[0]} needs photos, but found none in {examples(settings.datasets)}. "
            "Put them beside the annotations, or leave the flag out."
        )
    if settings.captions == "auto":
        captioned = {caption.image for caption in corpus.data.captions}
        photos = [p for p in photos if p.subset == "train" and p.image_id not in captioned]
    elif settings.captions not in _GENERATORS:
        photos = []

    attributes = (
        read_attributes(settings.attributes) if settings.attributes else ATTRIBUTES.empty_table()
    )
    overrides, path = Overrides(), settings.overrides or settings.catalog / DEFAULT_FILE
    if settings.overrides or path.exists():
        overrides = read_overrides(path, corpus.split)
    return Inputs(corpus, attributes, overrides, [photo.image_id for photo in photos])
