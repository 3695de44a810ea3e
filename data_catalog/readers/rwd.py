"""What RWD keeps beside its image lists: exemplars, and the baselines' vocabularies."""

import math

from data_catalog.readers.dataset import Box, Dataset, Skipped
from data_catalog.readers.image_finder import ImageFinder
from schemas.class_names import LabelFinder
from schemas.errors import DatasetError
from schemas.locations import Location
from schemas.splits import Split
from schemas.text_files import read_json, read_lines

_EXEMPLARS = "few_shot_data.json"
_NAME_LISTS = {"imagenet": "unknown_classnames_imagenet.txt", "llm": "unknown_classnames.txt"}
_FORM = 'Write it as {"fish": [["a.jpg", [0.1, 0.2, 0.3, 0.4]]]}.'
_LARGEST_FRACTION = 4  # some of RWD's boxes are far past the edge; larger numbers are pixels


def read_rwd_files(folder: Location, data: Dataset, split: Split) -> None:
    if (folder / _EXEMPLARS).exists():
        _read_exemplars(folder / _EXEMPLARS, data, split)
    for kind, file in _NAME_LISTS.items():
        if (folder / file).exists():
            names = dict.fromkeys(line.lower() for line in read_lines(folder / file))
            data.name_lists += [(kind, name) for name in names]


def _read_exemplars(path: Location, data: Dataset, split: Split) -> None:
    """For each class, pairs of a file and a box in fractions of it."""
    document = read_json(path)
    if not (isinstance(document, dict) and all(isinstance(v, list) for v in document.values())):
        raise DatasetError(f"{path} does not map classes to lists. {_FORM}")
    finder = ImageFinder(data.images.values())
    find_label = LabelFinder(entry.label for entry in split.classes)
    for name, pairs in document.items():
        label = find_label(name.strip())
        for pair in pairs:
            try:
                file, (x1, y1, x2, y2) = str(pair[0]), map(float, pair[1])
            except (TypeError, ValueError, LookupError):
                raise DatasetError(
                    f"{path}: {name!r} has the entry {pair!r:.100}. {_FORM}"
                ) from None
            if not math.isfinite(x1 + y1 + x2 + y2) or max(x2, y2) > _LARGEST_FRACTION:
                raise DatasetError(
                    f"{path}: a box of {name!r} in {file} is not in fractions. {_FORM}"
                )
            image = finder.find_images([file], path, allow_renamed_directory=True).get(file)
            if label and image:
                data.exemplars.append(Box(image.image_id, label, x1, y1, x2, y2))
            else:
                reason = "no such image" if label else "not a class of the split"
                data.skipped.append(Skipped("exemplar", f"{name}: {file}", reason))
