"""spaCy's part-of-speech tagger: finding it, fetching it once, and running no more than it."""

import asyncio
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from schemas.snapshot import ModelVersion
from trainer.pretrained import folder_version

_DEFAULT, _DEFAULT_VERSION = "en_core_web_sm", "3.8.0"
_UNUSED = ["parser", "ner", "senter", "lemmatizer", "attribute_ruler"]
# Captioners' noise: BLIP's invented first word, and its prompt said back.
_ARTEFACTS = re.compile(r"\baraf\w*|^\W*(?:(?:a picture of\b|araf\w*)\s*)+")


class Token(NamedTuple):
    text: str  # lower case
    tag: str  # Penn Treebank
    start: int


def tagger_version(name: str) -> ModelVersion:
    if Path(name).is_dir():
        return folder_version(name)
    if version := _installed_version(name):
        return ModelVersion(name=name, revision=f"{name}-{version}")
    if name != _DEFAULT:
        raise FileNotFoundError("it is neither an installed package nor a folder")
    return ModelVersion(name=name, revision=f"{name}-{_DEFAULT_VERSION}")


def tagger_source(name: str) -> str | Path:
    """What to give `spacy.load`."""
    return name if Path(name).is_dir() or _installed_version(name) else _fetch_default()


class Tagger:
    def __init__(self, name: str) -> None:
        import spacy

        self._nlp = spacy.load(tagger_source(name), exclude=_UNUSED)
        if "tagger" not in self._nlp.pipe_names:
            raise ValueError("the pipeline has no tagger")

    def __call__(self, captions: Sequence[str]) -> Iterator[list[Token]]:
        """Tokens' offsets are into the captions as given."""
        words = [_words(caption) for caption in captions]
        # Case and spacing would sway the tags, so the tagger sees neither.
        texts = [" ".join(word for word, _ in sentence) for sentence in words]
        docs = self._nlp.pipe(texts, batch_size=128)
        for sentence, text, doc in zip(words, texts, docs, strict=True):
            offsets = [start + i for word, start in sentence for i in range(len(word) + 1)]
            yield [Token(text[t.idx : t.idx + len(t)], t.tag_, offsets[t.idx]) for t in doc]


def _words(caption: str) -> list[tuple[str, int]]:
    lower = caption.lower()
    if len(lower) != len(caption):  # a few letters grow when lowered
        lower = "".join(letter.lower()[0] for letter in caption)
    clean = _ARTEFACTS.sub(lambda found: " " * len(found[0]), lower)
    return [(found[0], found.start()) for found in re.finditer(r"\S+", clean)]


def _installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _fetch_default() -> Path:
    """The model is not on PyPI, so it comes from conda-forge's checksummed package."""
    home = user_cache_path("owod") / f"{_DEFAULT}-{_DEFAULT_VERSION}"
    if not home.exists():
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            asyncio.run(_download(Path(scratch)))
            with suppress(OSError):  # another process got there first
                (Path(scratch) / "site-packages" / _DEFAULT / home.name).rename(home)
    return home


async def _download(folder: Path) -> None:
    import rattler
    from rattler.package_streaming import download_and_extract

    wanted = f"spacy-model-{_DEFAULT} =={_DEFAULT_VERSION}"
    found = await rattler.Gateway().query(["conda-forge"], ["noarch"], [wanted], recursive=False)
    record = next(record for records in found for record in records)
    await download_and_extract(rattler.Client(), record.url, folder, record.sha256)
