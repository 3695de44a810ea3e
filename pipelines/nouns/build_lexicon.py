"""Builds the lexicon: `python -m pipelines.nouns.build_lexicon DICT_DIRECTORY`.

Its sources are WordNet 3.0 and caption_senses.toml. No detection dataset's labels are consulted.
"""

import re
import sys
import tomllib
from collections import defaultdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.nouns.lexicon import (
    CONCEPTS,
    CONCEPTS_FILE,
    NOT_A_NOUN,
    PROPER_NAME,
    THING_CATEGORIES,
    WORDS,
    WORDS_FILE,
)
from pipelines.nouns.wordnet import WordNet, add_everyday_links
from schemas.tables import from_rows

_CAPTION_SENSES_FILE = Path(__file__).with_name("caption_senses.toml")
_MIN_SENSE_WEIGHT = 0.1  # relative to the best sense's

# Rows of WORDS, by lemma: WordNet's form of a word, with `_` for a space.
type Rows = dict[str, dict[str, Any]]


def build_lexicon(directory: Path) -> None:
    """Write WORDS_FILE and CONCEPTS_FILE from WordNet's `dict` directory."""
    wordnet, rules = WordNet(directory), tomllib.loads(_CAPTION_SENSES_FILE.read_text())
    for offset in wordnet.synsets:  # cache the categories before new links can change them
        wordnet.category(offset)
    add_everyday_links(wordnet, rules["kinds"])
    rows = _read_words(wordnet)
    _apply_caption_senses(rows, wordnet, rules)
    _assign_canonical_spellings(rows, rules["spellings"])
    senses = {offset for row in rows.values() for offset in row["senses"]}
    ancestors = sorted({above for offset in senses for above in wordnet.ancestors(offset)})
    concepts = [(offset, wordnet.synsets[offset].parents) for offset in ancestors]
    for path, table in (
        (WORDS_FILE, pa.Table.from_pylist(list(rows.values()), WORDS)),
        (CONCEPTS_FILE, from_rows(concepts, CONCEPTS)),
    ):
        pq.write_table(table, path, compression="zstd", compression_level=19, use_dictionary=False)


def _make_row(lemma: str, category: str, senses: list[int]) -> dict[str, Any]:
    defaults = {"noun_uses": 0, "colour": False, "vague": False, "plurals": []}
    return {"word": _to_words(lemma), "category": category, "senses": senses} | defaults


def _to_words(lemma: str) -> str:
    return re.sub("[_-]", " ", lemma)


def _read_words(wordnet: WordNet) -> Rows:
    verbs, adjectives = (
        {line.split()[0] for line in wordnet.lines(f"index.{part}")} for part in ("verb", "adj")
    )
    plurals = defaultdict(list)
    for plural, singular, *_ in map(str.split, wordnet.lines("noun.exc")):
        plurals[singular].append(_to_words(plural))
    rows, counts = {}, wordnet.part_counts
    for lemma in [*wordnet.senses, *sorted((verbs | adjectives) - wordnet.senses.keys())]:
        if lemma.count("_") > 2 or not re.fullmatch(r"[a-z][a-z_-]*", lemma):
            continue
        if lemma in wordnet.senses:
            row = _describe_noun(lemma, wordnet, is_adjective=lemma in adjectives)
        else:
            row = _make_row(lemma, NOT_A_NOUN, []) if lemma.isalpha() else None
        if row:
            rows[lemma] = row | {
                "noun_uses": counts[lemma, "1"],
                "verb_uses": counts[lemma, "2"] if lemma in verbs else None,
                "adjective_uses": (
                    counts[lemma, "3"] + counts[lemma, "5"] if lemma in adjectives else None
                ),
                "plurals": plurals[lemma],
            }
    return rows


def _describe_noun(lemma: str, wordnet: WordNet, is_adjective: bool) -> dict[str, Any] | None:
    """The noun's row, or None for a proper name that may denote an object."""
    offsets, ranked = wordnet.senses[lemma], wordnet.ranked_senses(lemma)
    first_category = wordnet.category(offsets[0])
    if not ranked:  # every sense is a named individual
        is_listed = first_category != "object" and lemma.isalpha()
        return _make_row(lemma, PROPER_NAME, []) if is_listed else None
    totals: dict[str, float] = defaultdict(float)
    for weight, offset in ranked:
        totals[wordnet.category(offset)] += weight
    category = max(totals, key=lambda name: totals[name])
    color = wordnet.sense("color")
    is_color = is_adjective and any(color in wordnet.ancestors(offset) for offset in offsets)
    if is_color and first_category != "object":  # an orange is an object; a white is not
        category = "abstract"
    things = [pair for pair in ranked if wordnet.category(pair[1]) in THING_CATEGORIES]
    things.sort(key=lambda pair: wordnet.category(pair[1]) != category)
    senses = [offset for weight, offset in things if weight >= _MIN_SENSE_WEIGHT * things[0][0]]
    is_vague = first_category == "abstract" and wordnet.sense_counts[lemma, 1] > 0
    return _make_row(lemma, category, senses) | {"colour": is_color, "vague": is_vague}


def _apply_caption_senses(rows: Rows, wordnet: WordNet, rules: dict[str, Any]) -> None:
    for category, names in rules["categories"].items():
        for name in names.split():
            row = rows[name.partition(".")[0]]
            senses = [s for s in row["senses"] if wordnet.category(s) == category]
            if category == "person":  # WordNet files `crowd` and `driver` under other roots
                senses = [wordnet.sense("adult")]
            elif category == "object" and ("." in name or not senses):
                senses = [wordnet.sense(name)]
            row |= {"category": category, "senses": senses or row["senses"]}
    for lemma, name in rules["compounds"].items():
        source_row = rows[name.partition(".")[0]]
        category = wordnet.category(wordnet.sense(name)) if "." in name else source_row["category"]
        rows[lemma] = _make_row(lemma, category, [wordnet.sense(name)])
    for lemma in rules["plural_nouns"].split():
        row = rows.setdefault(lemma, rows.get(lemma[:-1], {}) | {"word": lemma})
        row["plurals"] = [lemma]  # the form is its own singular
    for lemma in rules["attributive_nouns"].split():
        rows[lemma]["attributive"] = True
    for lemma, rule in rules["context"].items():
        rows[lemma] |= {"cues": rule["cues"].split(), "cued_noun": rows[rule["noun"]]["word"]}


def _assign_canonical_spellings(rows: Rows, spellings: dict[str, str]) -> None:
    """Point each variant at one spelling: that in `spellings`, else the closed compound."""
    for lemma, row in rows.items():
        closed_row = rows.get(re.sub("[_-]", "", lemma), row)
        is_variant = closed_row is not row and closed_row["senses"][:1] == row["senses"][:1]
        if is_variant and closed_row["category"] == row["category"]:
            row["canonical"] = closed_row["word"]
    for variant, lemma in spellings.items():
        word = _to_words(lemma)
        rows.setdefault(lemma, rows[variant] | {"word": word})["canonical"] = None
        rows[variant]["canonical"] = word


if __name__ == "__main__":
    build_lexicon(Path(sys.argv[1]))
