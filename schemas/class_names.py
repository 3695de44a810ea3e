"""When two spellings are one class, and how a label reads in plain words."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

UNKNOWN = "unknown"

# PASCAL VOC's spellings and COCO's, for the classes that the two share.
_VOC_TO_COCO = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch",
                "tvmonitor": "tv"}  # fmt: skip

# Benchmark labels whose words are run together.
_RUN_TOGETHER = {
    words.replace(" ", ""): words
    for words in (
        "dining table", "potted plant", "tv monitor", "basketball court", "golf field",
        "ground track field", "storage tank", "baseball field", "tennis court", "train station",
    )
}  # fmt: skip


def class_key(label: str) -> str:
    """Equal for spellings of one class: ignores case, Unicode form, spaces, `-` and `_`."""
    key = re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", label).casefold())
    return _VOC_TO_COCO.get(key, key)


def plain_words(label: str) -> str:
    """`diningtable` -> `dining table`, `SuctionTube` -> `suction tube`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", label)
    words = " ".join(spaced.lower().split())
    return _RUN_TOGETHER.get(words, words)


class LabelFinder:
    """Finds a spelling among `labels`: exactly, else by `class_key` if that is unambiguous."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._by_key: dict[str, set[str]] = defaultdict(set)
        for label in labels:
            self._by_key[class_key(label)].add(label)

    def __call__(self, spelling: str) -> str | None:
        alike = self._by_key.get(class_key(spelling), set())
        if spelling in alike:
            return spelling
        return next(iter(alike)) if len(alike) == 1 else None


def other_spellings(label: str) -> list[str]:
    """The benchmarks' other names for the class, in plain words."""
    key = class_key(label)
    pairs = [pair for pair in _VOC_TO_COCO.items() if key == pair[1]]
    return [plain_words(name) for pair in pairs for name in pair]
