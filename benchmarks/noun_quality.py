"""How well the noun filter does on real captions, judged by word lists that it never reads.

The lists are model-written. They name kinds of each class, not merely related things.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import Report, coco_captions
from pipelines.nouns.decisions import NounJudge
from pipelines.nouns.extraction import find_nouns, literal_nouns
from pipelines.nouns.lexicon import load_lexicon
from pipelines.nouns.tagger import Tagger, Token
from schemas.splits import Split, load_split

_OTHER_NAMES = {
    "aeroplane": "airplane plane jet aircraft airliner jetliner biplane seaplane airbus",
    "bicycle": "bike cycle",
    "bird": "duck goose swan gull seagull pigeon parrot owl hawk eagle sparrow crow pelican hen",
    "boat": "ship sailboat canoe kayak yacht ferry raft speedboat rowboat tugboat barge",
    "bus": "minibus trolley",
    "car": "automobile taxi cab sedan suv jeep minivan van limousine",
    "cat": "kitten kitty tabby feline",
    "chair": "armchair recliner highchair wheelchair stool",
    "cow": "cattle bull calf ox steer heifer",
    "diningtable": "table",
    "dog": "puppy pup doggy poodle terrier bulldog pug labrador retriever collie beagle canine",
    "horse": "pony foal colt stallion mare",
    "motorbike": "motorcycle moped scooter",
    "person": """man woman people boy girl child kid guy lady baby toddler adult teenager teen male
        female gentleman player skier surfer skateboarder snowboarder skater boarder rider biker
        cyclist batter catcher pitcher umpire referee spectator passenger pedestrian worker chef
        cook officer policeman cop soldier bride groom mother father friend student tourist cowboy
        driver human crowd couple family someone""",
    "pottedplant": "plant houseplant",
    "sheep": "lamb ram ewe",
    "sofa": "couch loveseat futon",
    "train": "locomotive tram",
    "tvmonitor": "tv television monitor",
    "truck": "pickup lorry firetruck",
    "bear": "grizzly",
}
_FILLER = set(
    """top front back side middle bottom group bunch couple pair lot picture photo image view
    close background area piece kind type variety number scene""".split()
)


class Quality(NamedTuple):
    """In percent."""

    captions_with_a_known_class: float
    unknown_classes_kept: float
    filler_among_kept: float


def run(dataset: Path) -> Report:
    """On the two thirds of the images whose captions were not read while writing the filter."""
    captions = [row["caption"] for row in coco_captions(dataset) if row["image_id"] % 3]
    tagged = list(Tagger("en_core_web_sm")(captions))
    facts: dict[str, object] = {"captions": len(captions)}
    for split in ("m-owodb", "s-owodb"):
        for recipe in ("novel", "literal"):
            quality = measure(captions, tagged, load_split(split), recipe == "literal")
            facts[f"{split} {recipe}"] = {k: round(v, 2) for k, v in quality._asdict().items()}
    return Report({}, facts)


def measure(
    captions: Sequence[str], tagged: Sequence[list[Token]], split: Split, literal: bool
) -> Quality:
    """Task 1. A compound counts as its last word, so "coffee table" is a table that got through."""
    lexicon, known = load_lexicon(), split.known(1)
    judge = NounJudge(known, lexicon)
    extract, decide = (literal_nouns, judge.literal) if literal else (find_nouns, judge)
    names = {word for c in known for word in [c.words, *_OTHER_NAMES.get(c.label, "").split()]}
    hidden = [entry.words for entry in split.classes[len(known) :]]
    outright = re.compile(rf"\b({'|'.join(sorted(hidden, key=len, reverse=True))})(?:e?s)?\b")
    leaks = named = survived = filler = total = 0
    for caption, tokens in zip(captions, tagged, strict=True):
        kept = {m.noun for m in extract(tokens, lexicon) if decide(m.noun).reason.kept}
        leaks += any(noun.split()[-1] in names and noun not in hidden for noun in kept)
        for name in set(outright.findall(caption.lower())):
            named += 1
            survived += any(re.search(rf"\b{lexicon.singular(name)}\b", noun) for noun in kept)
        filler, total = filler + len(kept & _FILLER), total + len(kept)
    return Quality(100 * leaks / len(captions), 100 * survived / named, 100 * filler / total)
