"""Finding pretrained models, by hub name or folder, at a known revision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from data_catalog.files import digest_file_cached, digest_json
from schemas.errors import ModelError, OwodError, first_line
from schemas.snapshot import ModelVersion

_HUB_REVISION_LENGTH = 40  # a git commit hash; a directory's digest is shorter
_REMEDIES = {
    "captioner": "Give a BLIP folder as --captioner, or use --captions clip-tags, FILE or none.",
    "tagger": "Install the spaCy pipeline, or give its folder as --tagger.",
    "text model": "Check the name and the network, or give a folder as --text-model.",
    "ResNet": "Check the name and the network, or give a folder with --set photos.weights=DIR.",
    "OWL-ViT": "Give its folder with --set region_model.owlvit=DIR, or use --regions lite.",
    "language model": "Check the name and the network, or give a folder as --model.",
    "backbone": "Check the name and the network, or give a folder with --set backbone.model=DIR.",
}


@contextmanager
def loading(role: str, name: str) -> Iterator[None]:
    """Model libraries raise anything from OSError to KeyError; users get one message."""
    try:
        yield
    except OwodError:
        raise
    except Exception as error:
        raise ModelError(
            f"Cannot load the {role} {name!r}: {first_line(error).rstrip('.')}. {_REMEDIES[role]}"
        ) from error


def folder_version(name: str) -> ModelVersion:
    folder = Path(name)
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    visible = [n for n in names if not any(part.startswith((".", "__")) for part in n.parts)]
    digests = [(file.as_posix(), digest_file_cached(folder / file)) for file in visible]
    return ModelVersion(name=name, revision=digest_json(digests))


def check_local_model(version: ModelVersion) -> None:
    """Raise if `version` names a directory that is gone, or whose files have changed.

    An empty `version.revision` accepts any content.
    """
    if Path(version.name).is_dir():
        if version.revision and folder_version(version.name).revision != version.revision:
            raise ModelError(
                f"The files in the model directory {version.name} have changed: their digest is "
                f"no longer {version.revision}. Restore them, or prepare and train again."
            )
    elif len(version.revision) != _HUB_REVISION_LENGTH:
        raise FileNotFoundError("the directory does not exist")


def hub_file(repository: str, file: str, revision: str | None = None) -> Path:
    """A file that is already downloaded needs no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, file, revision=revision)
    found = cached if isinstance(cached, str) else None
    return Path(found or hf_hub_download(repository, file, revision=revision))


def hub_version(name: str) -> ModelVersion:
    """The version of a transformers model, without fetching its weights."""
    if Path(name).is_dir():
        return folder_version(name)
    return ModelVersion(name=name, revision=hub_file(name, "config.json").parent.name)


def model_file(version: ModelVersion, file: str) -> Path:
    check_local_model(version)
    if Path(version.name).is_dir():
        return Path(version.name) / file
    return hub_file(version.name, file, version.revision)


def load_pretrained[T](load: Callable[..., T], version: ModelVersion, **options: Any) -> T:
    """Call `load`, a `from_pretrained` method, for exactly `version`.

    The hub is contacted only if the local cache lacks a file.
    """
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    check_local_model(version)
    if Path(version.name).is_dir():
        return load(version.name, **options)
    try:
        return load(version.name, revision=version.revision, local_files_only=True, **options)
    except Exception:  # for an absent file, each class raises its own type
        return load(version.name, revision=version.revision, **options)


def load_transformers(architecture: Any, version: ModelVersion) -> Any:
    """In fp32. transformers only warns of missing weights, and fills them in at random."""
    model, report = load_pretrained(
        architecture.from_pretrained, version, dtype="float32", output_loading_info=True
    )
    if report["missing_keys"]:
        raise ValueError(f"its file lacks weights, such as {min(report['missing_keys'])}")
    return model


def load_tokenizer(version: ModelVersion, **options: Any) -> Any:
    """Load the tokenizer of `version`, passing `options` to `AutoTokenizer`."""
    from transformers import AutoTokenizer

    def load(name: str, **arguments: Any) -> Any:
        tokenizer = AutoTokenizer.from_pretrained(name, **arguments)
        # Without a vocabulary file, transformers builds a tokenizer of special tokens alone.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise FileNotFoundError("its tokenizer has no vocabulary file")
        return tokenizer

    return load_pretrained(load, version, **options)
