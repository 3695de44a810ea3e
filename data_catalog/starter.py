"""`owod init`: a config and a task split to start from, written after a look at the dataset."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import tomlkit

from data_catalog.corpus import no_cycle_collection
from data_catalog.files import write_bytes
from data_catalog.readers.dataset import Dataset
from data_catalog.readers.merging import read_datasets
from data_catalog.readers.source import ReadOptions
from schemas.class_names import UNKNOWN, class_key
from schemas.errors import SettingsError
from schemas.formats import DatasetFormat
from schemas.locations import Location

_CONFIG = """\
# Paths start from the folder that you run owod in. docs/settings.md lists every setting.
catalog = {catalog}

[prepare]
# {contents}
datasets = {datasets}
{format}split = {split}
# {why_captions}
captions = "{captions}"
# Find the captions' novel nouns in the photos, which the default method trains on.
ground = {ground}

[train]
out = {run}
# lite trains in minutes on a CPU. paper is the published model, for GPUs.
preset = "lite"

[evaluate]
{scored}run = {run}

[predict]
run = {run}
out = {seen}
"""
_WHY_CAPTIONS = {
    "auto": "The dataset has captions. BLIP writes one for any training photo without.",
    "clip-tags": 'The dataset has no captions. "blip" writes sentences, but is slower than tags.',
    "none": "The dataset has neither captions nor photos.",
}


@no_cycle_collection()
def write_starter(
    paths: Sequence[Location], out: Path, format: DatasetFormat | None = None
) -> list[Path]:
    files = [out / "owod.toml", out / "split.toml"]
    if taken := [file for file in files if file.exists()]:
        raise SettingsError(f"{taken[0]} exists. Move it, or choose another --out.")
    data, layout_by_path = read_datasets(paths, ReadOptions(format))
    subsets = Counter(image.subset for image in data.images.values())
    layouts = " and ".join(dict.fromkeys(layout_by_path.values()))
    counts = [f"{count:,} {subset} images" for subset, count in sorted(subsets.items())]
    places = {"catalog": "catalog", "split": "split.toml", "run": "run", "seen": "seen"}
    has_photos = any(image.path for image in data.images.values())
    captions = "auto" if data.captions else "clip-tags" if has_photos else "none"
    config = _CONFIG.format(
        **{key: _toml((out / name).as_posix()) for key, name in places.items()},
        contents=f"{layouts} layout: {', '.join([*counts, f'{len(data.captions):,} captions'])}.",
        datasets=_toml(list(layout_by_path)),
        format=f"format = {_toml(format)}\n" if format else "",
        captions=captions,
        why_captions=_WHY_CAPTIONS[captions],
        ground=_toml(has_photos),
        scored="" if subsets.keys() & {"val", "test"} else "# It needs a val or test subset.\n",
    )
    for file, text in zip(files, (config, _split(data)), strict=True):
        write_bytes(file, text.encode())
    return files


def _split(data: Dataset) -> str:
    """The commoner half of the classes, and then the rest."""
    first = {class_key(label): label for label in reversed(data.labels)}
    spelling = {label: first[class_key(label)] for label in data.labels}
    objects = [box for box in data.boxes if not box.crowd]
    trained = [box for box in objects if data.images[box.image_id].subset == "train"]
    boxes = Counter(spelling[box.label] for box in trained or objects)
    ranked = [pair for pair in boxes.most_common() if class_key(pair[0]) != UNKNOWN]
    if not ranked:
        return '# The dataset has no boxes. Name the known classes here.\ntasks = [["person"]]\n'
    half = (len(ranked) + 1) // 2
    lines = [
        "# The classes that each task adds. Until its task, a class is unknown and its boxes are",
        "# hidden, which is what unknown recall is measured on. To detect them all, make one task.",
        "tasks = [",
    ]
    for task in filter(None, (ranked[:half], ranked[half:])):
        rows = (f"        {_toml(label)},  # {count:,} boxes" for label, count in task)
        lines += ["    [", *rows, "    ],"]
    lines += [
        "]",
        "",
        "# Labels that are not plain words:",
        '# words = { fhydrant = "fire hydrant" }',
    ]
    return "\n".join(lines) + "\n"


def _toml(value: str | bool | list[str]) -> str:
    return tomlkit.item(value).as_string()
