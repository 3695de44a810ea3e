"""General knowledge of English nouns, from the tables that build_lexicon.py derives."""

from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from data_catalog.files import digest_file
from schemas.tables import FLAG, TEXT, WHOLE, table, to_rows

WORDS_FILE = Path(__file__).with_name("words.parquet")
CONCEPTS_FILE = Path(__file__).with_name("concepts.parquet")

NOT_A_NOUN, PROPER_NAME = "none", "name"

WORDS = table(
    "Nouns and compounds, and the verbs and adjectives that a tagger may take for nouns.",
    ("word", TEXT, "Lower case, with spaces for hyphens."),
    ("category", TEXT, "object, person, place, part, substance, abstract, name or none."),
    ("senses", pa.list_(WHOLE), "Its likely object and person concepts, best first."),
    ("noun_uses", WHOLE, "Times used as a noun in WordNet's tagged corpus."),
    ("verb_uses", WHOLE, "Times as a verb; null if it is none."),
    ("adjective_uses", WHOLE, "Times as an adjective; null if it is none."),
    ("colour", FLAG, "Whether it names a colour."),
    ("vague", FLAG, "Whether its commonest sense in prose is abstract, as with `sign`."),
    ("plurals", pa.list_(TEXT), "Irregular plurals."),
    ("canonical", TEXT, "The standard spelling, if this word is a variant of it."),
    ("attributive", FLAG, "Whether it names no object when it precedes a noun."),
    ("cues", pa.list_(TEXT), "Words that select `cued_noun` when the caption has one."),
    ("cued_noun", TEXT, "The noun for this word's other common sense."),
)
CONCEPTS = table(
    "The hierarchy above those senses.",
    ("concept", WHOLE, "WordNet's synset offset."),
    ("parents", pa.list_(WHOLE), "What it is a kind of."),
)

_ENDINGS = (("s", ""), ("ies", "y"), ("es", ""), ("ves", "f"), ("ves", "fe"), ("men", "man"))
_SHORTEST_PART = 3
_MAX_MODIFIER = 12  # letters in a closed compound's first word
THING_CATEGORIES = ("object", "person")


class Entry(NamedTuple):
    word: str
    category: str
    senses: list[int]
    noun_uses: int
    verb_uses: int | None
    adjective_uses: int | None
    colour: bool
    vague: bool
    canonical: str | None
    attributive: bool | None
    cues: list[str] | None
    cued_noun: str | None

    @property
    def is_thing(self) -> bool:
        return self.category in THING_CATEGORIES


class Lexicon:
    def __init__(self) -> None:
        words = pq.ParquetFile(WORDS_FILE).read().combine_chunks()
        self._columns = [words[name].chunk(0) for name in Entry._fields]
        self._rows = {word: row for row, word in enumerate(words["word"].to_pylist())}
        owners = words["word"].take(pc.list_parent_indices(words["plurals"])).to_pylist()
        plurals = pc.list_flatten(words["plurals"]).to_pylist()
        pairs = list(zip(plurals, owners, strict=True))
        # A word that is listed as its own plural, such as `graffiti`, is no other word's.
        self._irregular = dict(pairs) | {word: word for word, owner in pairs if word == owner}
        self.entry, self.singular = cache(self._entry), cache(self._singular)
        self.find, self.ancestors = cache(self._find), cache(self._ancestors)

    def __contains__(self, word: str) -> bool:
        return word in self._rows

    def things(self) -> list[Entry]:
        """Every word for an object or a person."""
        rows = pa.table(self._columns, Entry._fields).filter(
            pc.field("category").isin(THING_CATEGORIES)
        )
        return [Entry(*row) for row in to_rows(rows, *Entry._fields)]

    def _find(self, words: str) -> Entry | None:
        """A singular noun or compound, written open, closed or hyphenated."""
        spaced = words.replace("-", " ")
        closed = spaced.replace(" ", "")
        return self.entry(spaced) or self.entry(closed) or self._find_open_compound(closed)

    def canonicalize(self, noun: str) -> str:
        """The standard spelling of a singular noun: `surf board` -> `surfboard`."""
        entry = self.find(noun)
        return (entry.canonical or entry.word) if entry and entry.is_thing else noun

    def meaning(self, noun: str) -> Entry | None:
        """The noun's own entry, else its head's: a stop sign is a sign, a smartphone a phone."""
        if entry := self.find(noun):
            return entry
        *modifiers, head = noun.replace("-", " ").split() or [""]
        if modifiers:
            return self.meaning(head)
        for cut in range(_SHORTEST_PART, len(head) - _SHORTEST_PART):
            if head[:cut] in self and (entry := self.entry(head[cut:])) and entry.is_thing:
                return entry
        # One who bikes is a biker.
        stems = (head.removesuffix(end) + e for end in ("er", "ist") for e in ("", "e"))
        if any(stem != head + "e" and self._is_verb(stem) for stem in stems):
            return self.entry("person")
        return None

    def _find_open_compound(self, closed: str) -> Entry | None:
        """The object that is spelt like `closed` with one space: `trashcan` -> `trash can`."""
        forms = (f"{closed[:cut]} {closed[cut:]}" for cut in range(1, _MAX_MODIFIER))
        entries = (self.entry(form) for form in forms if form in self)
        return next((entry for entry in entries if entry and entry.is_thing), None)

    def _is_verb(self, word: str) -> bool:
        entry = self.entry(word)
        return entry is not None and entry.verb_uses is not None

    def _entry(self, word: str) -> Entry | None:
        row = self._rows.get(word)
        return None if row is None else Entry(*(column[row].as_py() for column in self._columns))

    def _singular(self, words: str) -> str:
        """Words that only look plural, like `bus`, `scissors` and `shorts`, stay as they are."""
        *start, last = words.split(" ")
        forms = [self._irregular[last]] if last in self._irregular else []
        if not last.endswith("ss"):
            forms += [last[: -len(end)] + new for end, new in _ENDINGS if last.endswith(end)]
        forms = [" ".join([*start, form]) for form in forms if len(form) > 1]
        own = self.find(words)
        for form in forms:
            if (entry := self.find(form)) and entry.category != PROPER_NAME:
                stands_alone = own and last not in self._irregular and _outranks(own, entry)
                return words if stands_alone else form
        if own:
            return words
        if start:
            return " ".join([*start, self.singular(last)])
        return last[:-1] if last.endswith("s") and not last.endswith(("ss", "us", "is")) else last

    def _ancestors(self, concept: int) -> frozenset[int]:
        """Everything that the concept is a kind of, itself included."""
        return frozenset([concept]).union(*map(self.ancestors, self._parents[concept]))

    @cached_property
    def _parents(self) -> dict[int, list[int]]:
        return dict(to_rows(pq.ParquetFile(CONCEPTS_FILE).read(), "concept", "parents"))


def _outranks(plural: Entry, singular: Entry) -> bool:
    """Whether a plural form is a word of its own, rather than more of the singular."""
    if singular.category == NOT_A_NOUN:  # `scissors` is a noun, but `eats` is a verb
        return (singular.verb_uses or 0) <= plural.noun_uses + 10
    if plural.is_thing and not singular.is_thing:
        return singular.noun_uses <= plural.noun_uses + 3
    return not singular.is_thing and plural.noun_uses > singular.noun_uses


@cache
def load_lexicon() -> Lexicon:
    return Lexicon()


def lexicon_revision() -> str:
    return digest_file(WORDS_FILE)
