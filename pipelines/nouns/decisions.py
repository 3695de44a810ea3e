"""Which nouns are novel in a task. Only the classes known by then are consulted."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from data_catalog.overrides import Overrides
from pipelines.nouns.lexicon import Entry, Lexicon
from schemas.class_names import class_key, other_spellings, plain_words
from schemas.reasons import Reason
from schemas.splits import Split, SplitClass
from schemas.tables import NOUN_LABELS, VOCABULARY, from_rows

# Words that place, count or frame other things. Each has some object sense in a dictionary.
_RELATIONAL = frozenset(
    """top bottom front back side middle center centre edge corner end left right rear inside
    outside surface background foreground distance view scene close closeup shot picture photo
    photograph image snapshot group bunch couple pair lot lots number set row line pile stack
    piece slice half bit part portion variety assortment array collection kind type sort thing
    item object stuff other one something anything everything nothing""".split()
)
_SOMEONE = ("someone", "somebody")
_BY_CATEGORY = {
    "place": Reason.PLACE,
    "part": Reason.PART,
    "substance": Reason.SUBSTANCE,
}


class Decision(NamedTuple):
    reason: Reason
    known_class: str | None = None


class NounJudge:
    def __init__(self, known: Sequence[SplitClass], lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._names: dict[str, str] = {}
        self._heads: dict[str, str] = {}
        self._senses: dict[int, str] = {}
        self._broader: dict[int, str] = {}
        # A later class must not take a word from an earlier one.
        for entry in reversed(known):
            for name in (entry.words, plain_words(entry.label), *other_spellings(entry.label)):
                self._learn(name, entry.label)

    def _learn(self, name: str, label: str) -> None:
        lexicon = self._lexicon
        singular = lexicon.singular(name)
        self._names |= dict.fromkeys((class_key(name), class_key(singular)), label)
        # The plural can be the wider word: `cows` are cattle of either sex.
        entries = [lexicon.find(singular), lexicon.find(name), lexicon.entry(f"{singular}s")]
        senses = [sense for entry in entries if entry for sense in entry.senses]
        self._senses |= dict.fromkeys(senses, label)
        above = lexicon.ancestors(senses[0]) if senses else frozenset()
        self._broader |= dict.fromkeys(above, label)
        *modifiers, last = singular.split() or [""]
        if modifiers:
            # A dining table is a table; a hot dog is not a dog.
            head = lexicon.entry(last)
            kinds = {kind for sense in senses for kind in lexicon.ancestors(sense) - {sense}}
            if not senses or (head and kinds.intersection(head.senses)):
                self._heads[last] = label

    def literal(self, noun: str) -> Decision:
        label = self._names.get(class_key(noun))
        return Decision(Reason.KNOWN, label) if label else Decision(Reason.NOT_A_CLASS_NAME)

    def __call__(self, noun: str) -> Decision:
        if label := self._names.get(class_key(noun)):
            return Decision(Reason.KNOWN, label)
        if label := self._heads.get(noun):
            return Decision(Reason.HEAD, label)
        entry = self._lexicon.meaning("person" if noun in _SOMEONE else noun)
        if noun in _RELATIONAL or (entry and entry.word in _RELATIONAL):
            return Decision(Reason.RELATIONAL)
        if entry is None:
            return Decision(Reason.UNLISTED)
        if not entry.is_thing:
            return Decision(_BY_CATEGORY.get(entry.category, Reason.ABSTRACT))
        return self._by_meaning(entry)

    def _by_meaning(self, entry: Entry) -> Decision:
        if label := self._names.get(class_key(entry.word)):
            return Decision(Reason.KIND, label)
        best = entry.senses[0]
        if best in self._senses:
            return Decision(Reason.SYNONYM, self._senses[best])
        if above := self._senses.keys() & self._lexicon.ancestors(best):
            nearest = max(above, key=lambda sense: (len(self._lexicon.ancestors(sense)), sense))
            return Decision(Reason.KIND, self._senses[nearest])
        # If a bare ball may be a sports ball, so may a tennis ball.
        if label := self._heads.get(entry.word.rpartition(" ")[2]):
            return Decision(Reason.HEAD, label)
        if best in self._broader:
            return Decision(Reason.BROADER, self._broader[best])
        return Decision(Reason.OBJECT)


def canonicalize_overrides(overrides: Overrides, lexicon: Lexicon) -> Overrides:
    """Apply a rule for a spelling variant to its canonical noun, unless that has its own rule."""
    ruled_nouns = overrides.nouns
    aliases = {lexicon.canonicalize(noun): noun for noun in sorted(ruled_nouns)}
    renamed = {noun: alias for alias, noun in aliases.items() if alias not in ruled_nouns}
    return Overrides(
        frozenset(renamed.get(noun, noun) for noun in overrides.keep),
        frozenset(renamed.get(noun, noun) for noun in overrides.drop),
        {renamed.get(noun, noun): label for noun, label in overrides.treat_as.items()},
    )


def decide(
    nouns: Iterable[str], split: Split, lexicon: Lexicon, overrides: Overrides, literal: bool
) -> pa.Table:
    """The VOCABULARY table: a decision on each noun in each task."""
    nouns, rows = sorted(nouns), []
    for task in split.tasks:
        known = split.known(task)
        judge, labels = NounJudge(known, lexicon), {entry.label for entry in known}
        for noun in nouns:
            if noun in overrides.treat_as:
                label = overrides.treat_as[noun]
                decision = (
                    Decision(Reason.TREATED_AS, label) if label in labels else Decision(Reason.KEEP)
                )
            elif noun in overrides.keep or noun in overrides.drop:
                decision = Decision(Reason.KEEP if noun in overrides.keep else Reason.DROP)
            else:
                decision = judge.literal(noun) if literal else judge(noun)
            reason = decision.reason
            rows.append((task, noun, reason.kept, reason.value, decision.known_class))
    return from_rows(rows, VOCABULARY)


def name_classes(nouns: list[str], labels: list[str], split: Split, lexicon: Lexicon) -> pa.Table:
    """The NOUN_LABELS table. It reads hidden names to measure the nouns, not to choose them."""
    words = {entry.label: entry.words for entry in split.classes}
    classes = [
        SplitClass(0, label, words.get(label, plain_words(label))) for label in sorted(labels)
    ]
    judge = NounJudge(classes, lexicon)
    decisions = ((noun, judge(noun)) for noun in nouns)
    rows = [
        (n, d.known_class) for n, d in decisions if d.known_class and d.reason != Reason.BROADER
    ]
    return from_rows(rows, NOUN_LABELS)
