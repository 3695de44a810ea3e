"""Which texts are embedded, and the prompts that stand for each."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipelines.nouns.lexicon import Lexicon
from pipelines.stages.base import as_lists
from schemas.splits import Split
from schemas.tables import TEXT_EMBEDDINGS

NAME_TEMPLATE = "a photo of a {}."
# The seven ImageNet templates that CLIP's authors found best, which FOMO and PASS use.
_ENSEMBLE = (
    "itap of a {}.",
    "a bad photo of the {}.",
    "a origami {}.",
    "a photo of the large {}.",
    "a {} in a video game.",
    "art of the {}.",
    "a photo of the small {}.",
)


class Text(NamedTuple):
    text: str
    kind: str
    prompts: list[str]


def texts_to_embed(split: Split, vocabulary: pa.Table, attributes: pa.Table) -> list[Text]:
    nouns = vocabulary["noun"].filter(vocabulary["kept"]).unique().sort().to_pylist()
    return [
        *(Text(c.label, "class", [NAME_TEMPLATE.format(c.words)]) for c in split.classes),
        *(Text(noun, "noun", [NAME_TEMPLATE.format(noun)]) for noun in nouns),
        *(
            Text(text, "attribute", [template.format(text) for template in _ENSEMBLE])
            for text in attributes["text"].to_pylist()
        ),
    ]


def texts_for_regions(split: Split, name_lists: pa.Table, lexicon: Lexicon) -> list[Text]:
    """Names as FOMO prompts them, and every one-word object of the lexicon."""
    names = dict.fromkeys(
        [*(c.words for c in split.classes), "object", *name_lists["name"].to_pylist()]
    )
    words = [e.word for e in lexicon.things() if e.category == "object" and " " not in e.word]
    return [
        *(Text(name, "name", [t.format(name) for t in _ENSEMBLE]) for name in names),
        *(Text(word, "word", [NAME_TEMPLATE.format(word)]) for word in words),
    ]


def all_prompts(texts: list[Text]) -> pa.Array:
    return pa.array([prompt for text in texts for prompt in text.prompts], pa.string())


def embeddings_table(texts: list[Text], prompt_vectors: pa.ChunkedArray, model: str) -> pa.Table:
    """`prompt_vectors` follows `all_prompts(texts)`."""
    vectors = prompt_vectors.combine_chunks().flatten().to_numpy().reshape(len(prompt_vectors), -1)
    starts = np.cumsum([0, *(len(text.prompts) for text in texts[:-1])])
    sums = np.add.reduceat(vectors, starts)
    means = as_lists(sums / np.linalg.norm(sums, axis=1, keepdims=True))
    words, kinds, prompts = map(list, zip(*texts, strict=True))
    return pa.table([words, kinds, [model] * len(texts), means, prompts], schema=TEXT_EMBEDDINGS)
