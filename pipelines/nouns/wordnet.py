"""WordNet 3.0's nouns, with each word's senses ranked for image captions.

WordNet ranks senses by their use in prose. A caption describes what is visible, so this ranking
favours objects.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

# A sense takes the category of its nearest ancestor here; `word.2` is the word's second sense.
_ROOTS = {
    "object": """artifact organism natural_object food food.2 visual_signal barrier shelter
        framework.3 tower sign.4 sign.2 signboard memorial.3 post.4 tube piece_of_cloth""",
    "person": "person people homo.2",
    "place": """structure way.6 facility location geological_formation body_of_water land.4
        excavation.3 opening.10 workplace sky vegetation paved_surface""",
    "part": "body_part surface body body_covering part.2 part.3",
    "substance": "matter.3 fabric building_material paving_material grass beverage",
    "abstract": """entity medium representation.2 system male female living_thing whole.2
        causal_agent""",
}
_PRIOR = {"object": 2.0, "person": 2.5, "abstract": 0.3}
_DOUBTFUL_PERSON = 0.12  # as a side sense, nearly any word can mean a person
_PER_KIND, _MOST_KINDS = 0.7, 6  # a sense with kinds named after it is in real use


@dataclass
class Synset:
    words: list[str]
    gloss: str
    parents: list[int] = field(default_factory=list)
    wholes: list[int] = field(default_factory=list)  # the groups that it is a member of
    named: bool = False  # one individual, such as a city


class WordNet:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.synsets = dict(map(_parse_synset, self.lines("data.noun")))
        self.senses: dict[str, list[int]] = {}
        for parts in map(str.split, self.lines("index.noun")):
            self.senses[parts[0]] = [int(offset) for offset in parts[-int(parts[2]) :]]
        self.sense_counts: Counter[tuple[str, int]] = Counter()
        self.part_counts: Counter[tuple[str, str]] = Counter()
        for key, number, count in map(str.split, self.lines("cntlist.rev")):
            word, _, rest = key.partition("%")
            self.part_counts[word, rest[0]] += int(count)
            if rest[0] == "1":
                self.sense_counts[word, int(number)] += int(count)
        # How many kinds of a sense end in each word: a tennis racket vouches for that racket.
        self.named_kinds = Counter(
            (head, parent)
            for synset in self.synsets.values()
            for head in {word.rpartition("_")[2] for word in synset.words if "_" in word}
            for parent in synset.parents
        )
        self.roots = {self.sense(n): kind for kind, names in _ROOTS.items() for n in names.split()}
        self.category = cache(self._category)

    def lines(self, name: str) -> list[str]:
        return [line for line in (self.directory / name).read_text().splitlines() if line[0] != " "]

    def sense(self, name: str) -> int:
        word, _, number = name.partition(".")
        return self.senses[word][int(number or 1) - 1]

    def ancestors(self, offset: int) -> list[int]:
        """Itself first, then nearest first."""
        found = [offset]
        for current in found:
            found += [parent for parent in self.synsets[current].parents if parent not in found]
        return found

    def _category(self, offset: int) -> str:
        return next(self.roots[above] for above in self.ancestors(offset) if above in self.roots)

    def ranked_senses(self, word: str) -> list[tuple[float, int]]:
        weighed = []
        most_used = max(self.sense_counts[word, n + 1] for n in range(len(self.senses[word])))
        for number, offset in enumerate(self.senses[word], 1):
            synset, category = self.synsets[offset], self.category(offset)
            if not synset.named:
                count = self.sense_counts[word, number]
                # Lists of species say nothing of how common a word is.
                made = category == "object" and self.sense("organism") not in self.ancestors(offset)
                kinds = min(self.named_kinds[word, offset], _MOST_KINDS) * made
                weight = (count + number**-0.5 + _PER_KIND * kinds) * _PRIOR.get(category, 1)
                if category == "person" and (not count or count < most_used / 2):
                    weight *= _DOUBTFUL_PERSON if most_used else 3 * _DOUBTFUL_PERSON
                weighed.append((weight * (1.5 if synset.words[0] == word else 1), offset))
        return sorted(weighed, reverse=True)


def _parse_synset(line: str) -> tuple[int, Synset]:
    head, _, gloss = line.partition("|")
    parts = head.split()
    words = [word.lower() for word in parts[4 : 4 + 2 * int(parts[3], 16) : 2]]
    synset = Synset(words, gloss.strip())
    pointers = parts[5 + 2 * len(words) :]
    for symbol, target in zip(pointers[::4], pointers[1::4], strict=False):
        if symbol in ("@", "@i"):
            synset.parents.append(int(target))
            synset.named |= symbol == "@i"
        elif symbol == "#m":
            synset.wholes.append(int(target))
    return int(parts[0]), synset


def add_everyday_links(wordnet: WordNet, kinds: Mapping[str, str]) -> None:
    """Add hypernyms that WordNet records in another way, and `kinds`, from child to parent."""
    person, young = wordnet.sense("person"), wordnet.sense("young")
    animal, artifact = wordnet.sense("animal"), wordnet.sense("artifact")
    links = [(wordnet.sense(name), person) for name in ("people", "homo.2")]
    links += [(wordnet.sense(child), wordnet.sense(parent)) for child, parent in kinds.items()]
    # WordNet makes every wheeled vehicle a container, so `container` could mean a known bicycle.
    wordnet.synsets[wordnet.sense("wheeled_vehicle")].parents.remove(wordnet.sense("container"))
    for offset, synset in wordnet.synsets.items():
        above = wordnet.ancestors(offset)
        if young in above:  # a kitten is a "young domestic cat"
            opening = re.split(r"[;(]", synset.gloss)[0].split()[:5]
            adults = (wordnet.senses.get(word, [offset])[0] for word in opening)
            links += [
                (offset, adult)
                for adult in adults
                if animal in (line := wordnet.ancestors(adult)) and young not in line
            ]
        elif artifact in above:
            # A locomotive is a member of a train.
            links += [(offset, w) for w in synset.wholes if artifact in wordnet.ancestors(w)]
            # A sailboat is a boat, though it is filed beside them.
            name = synset.words[0]
            tails = (wordnet.senses.get(name[cut:], []) for cut in range(3, len(name) - 3))
            for head in (senses[0] for senses in tails if senses):
                if set(wordnet.synsets[head].parents) & set(above[1:3]):
                    links.append((offset, head))
    for offset, parent in links:
        if parent not in wordnet.ancestors(offset) and offset not in wordnet.ancestors(parent):
            wordnet.synsets[offset].parents.append(parent)
