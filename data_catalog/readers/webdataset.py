"""WebDataset: tar files in which an image and its caption share a stem. Nothing is extracted."""

import tarfile
from collections import Counter
from collections.abc import Iterator
from typing import Any

from data_catalog.readers.captions import MissingColumnsError, read_captions
from data_catalog.readers.dataset import Dataset, ImageEntry, Skipped, caption
from data_catalog.readers.folder import PHOTO_SUFFIXES, decode_file_name, is_visible, photo_ids
from data_catalog.readers.source import DatasetSource
from data_catalog.readers.subsets import get_directory_subset, get_file_subset
from data_catalog.readers.unread import has_box_keys, is_box_text
from schemas.errors import DatasetError, first_line
from schemas.image_paths import format_member_path
from schemas.text_files import decode_text, open_binary, parse_json

MAX_SIDECAR_BYTES = 16 << 20
_CAPTION_KEYS = ("caption", "captions", "text")


def read_webdataset(source: DatasetSource) -> Dataset | None:
    """An id is the sample's key, after the shard's name if shards repeat keys."""
    dataset, samples = Dataset("webdataset"), []
    for name in source.list_files(".tar"):
        with open_binary(source.folder.locate(name)) as stream:
            try:
                samples += [
                    (name, *sample) for sample in _read_shard(source, name, stream, dataset)
                ]
            except tarfile.TarError as error:
                raise DatasetError(
                    f"{source.folder.path(name)} is not a complete, uncompressed tar file: "
                    f"{first_line(error)}. Download it again, or decompress it."
                ) from None
        dataset.annotation_files.append(name)
    has_repeats = max(Counter(image.image_id for _, image, _ in samples).values(), default=0) > 1
    for name, image, texts in samples:
        if has_repeats:
            image.image_id = f"{name.rpartition('.')[0]}/{image.image_id}"
        dataset.images[image.image_id] = image
        dataset.captions += [caption(image.image_id, t, source.folder.path(name)) for t in texts]
    return dataset if samples else None


def _read_shard(
    source: DatasetSource, name: str, stream: Any, dataset: Dataset
) -> Iterator[tuple[ImageEntry, list[Any]]]:
    path = source.folder.path(name)
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        members = {
            decode_file_name(member.name).removeprefix("./"): member
            for member in archive
            if member.isfile() and not member.issparse()
        }
        # `tarfile` takes a damaged or absent header for the end of the archive.
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"no valid header at byte {archive.offset:,}")
    members = {key: m for key, m in members.items() if all(map(is_visible, key.split("/")))}

    def read_member(key: str) -> str | None:
        if (member := members.pop(key, None)) is None:
            return None
        if member.size > MAX_SIDECAR_BYTES:
            raise DatasetError(f"{path}: {key} is over {MAX_SIDECAR_BYTES >> 20} MiB. Remove it.")
        stream.seek(member.offset_data)
        return decode_text(stream.read(member.size), f"{path}: {key}")

    table_captions = None
    for key, image_id in photo_ids(
        k for k in members if k.lower().endswith(PHOTO_SUFFIXES)
    ).items():
        member, stem = members.pop(key), key.rpartition(".")[0]
        text, metadata = read_member(f"{stem}.txt"), read_member(f"{stem}.json")
        has_boxes = is_box_text((text or "").splitlines()) or has_box_keys(metadata or "")
        if (has_boxes or f"{stem}.xml" in members) and not source.options.format:
            raise _make_labels_error(path, stem)
        texts = [text.strip()] if text is not None else _find_captions(metadata, f"{path}: {stem}")
        if not texts:
            if table_captions is None:
                table_captions = _read_shard_table(source, name)
            texts = table_captions.get(stem, [])
        subset = source.require_subset(get_file_subset(name) or get_directory_subset(key), name)
        image_path = format_member_path(path, member.offset_data, member.size, key)
        yield ImageEntry(image_id, subset, "webdataset", image_path, key), texts
    for key in [key for key in members if key.endswith((".txt", ".json", ".xml", ".csv"))]:
        text = (read_member(key) or "") if members[key].size <= MAX_SIDECAR_BYTES else None
        is_caption = key.endswith(".txt") and not is_box_text((text or "").splitlines())
        is_metadata = key.endswith(".json") and text is not None and not has_box_keys(text)
        if is_caption:
            dataset.skipped.append(Skipped("caption", f"{name}: {key}", "no such image"))
        elif not (is_metadata or source.options.format):
            raise _make_labels_error(path, key)


def _make_labels_error(path: str, key: str) -> DatasetError:
    return DatasetError(
        f"{path} holds annotations that no reader takes from a tar file, such as those of {key!r}. "
        "Extract it, or give --format webdataset to read only the images and captions."
    )


def _find_captions(metadata: str | None, where: str) -> list[Any]:
    document = parse_json(metadata, where) if metadata else None
    values = (document.get(key) for key in _CAPTION_KEYS) if isinstance(document, dict) else ()
    value: Any = next((value for value in values if value is not None), [])
    return value if isinstance(value, list) else [value]


def _read_shard_table(source: DatasetSource, name: str) -> dict[str, list[str]]:
    """Return the captions, by key, of the Parquet file that img2dataset writes beside a shard."""
    path, texts = source.folder.locate(f"{name.rpartition('.')[0]}.parquet"), dict[str, list[str]]()
    try:
        for key, text in (
            read_captions(path, source.options.caption_columns) if path.exists() else ()
        ):
            texts.setdefault(key, []).append(text)
    except MissingColumnsError:
        if source.options.caption_columns.text:
            raise
    return texts
