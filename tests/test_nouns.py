import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.noun_quality import measure
from benchmarks.timing import coco_captions
from data_catalog.overrides import Overrides, read_overrides
from owod import OwodError
from pipelines.nouns.decisions import NounJudge, canonicalize_overrides
from pipelines.nouns.extraction import find_nouns, literal_nouns
from pipelines.nouns.lexicon import load_lexicon
from pipelines.nouns.tagger import Tagger
from schemas.class_names import plain_words
from schemas.splits import SplitClass, load_split
from tests.helpers import write


@pytest.fixture(scope="module")
def tagger():
    return Tagger("en_core_web_sm")


def nouns(tagger, caption, extract=find_nouns):
    return [mention.noun for mention in extract(next(tagger([caption])), load_lexicon())]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A boy eats hot dogs near a teddy bear.", ["boy", "hot dog", "teddy bear"]),
        ("a red fire hydrant by a stop sign", ["fire hydrant", "stop sign"]),
        ("TWO MEN   WITH BASEBALL BATS", ["man", "baseball bat"]),
        ("knives, scissors and sandwiches on buses", ["knife", "scissors", "sandwich", "bus"]),
        ("arafed man in a t-shirt", ["man", "t shirt"]),
        ("a picture of araffe cat on a surf board", ["cat", "surfboard"]),
        ("a woman holds a remote", ["woman", "remote"]),
        ("an orange cat and an orange", ["cat", "orange"]),
        ("a black sheep", ["sheep"]),
        ("a dog and a child stand together", ["dog", "child"]),
        ("a man riding horses", ["man", "horse"]),
        ("a boy riding skateboard down a ramp", ["boy", "skateboard", "ramp"]),
        ("a shirtless man by the kitchen cabinets", ["man", "kitchen", "cabinet"]),
        ("bunches of stuffed animals in jeans", ["bunch", "stuffed animal", "jeans"]),
        ("a police motorcycle by a glass door", ["motorcycle", "door"]),
        ("a baby with presents near a glass", ["baby", "present", "glass"]),
        ("a couple on a couple of horses", ["people", "couple", "horse"]),
        ("a cat with green eyes", ["cat", "eye"]),
        ("a fan and a speaker on a desk", ["fan", "speaker", "desk"]),
        ("fans watch a game", ["sports fan", "game"]),
        ("a speaker at a podium", ["public speaker", "podium"]),
        ("a pitcher of milk", ["water pitcher", "milk"]),
        ("a pitcher throws a ball", ["pitcher", "ball"]),
        ("", []),
    ],
)
def test_extraction(tagger, caption, expected):
    assert nouns(tagger, caption) == expected


@pytest.mark.parametrize(
    "spellings",
    [
        ("surfboard", "surf board", "surf-boards"),
        ("cell phone", "cellphone", "cell-phones"),
        ("hot dog", "hotdogs"),
        ("trash can", "trashcan"),
        ("wine glass", "wineglasses"),
        ("bathtub", "bath tub"),
        ("smartphone", "smart phone"),
        ("donut", "doughnuts"),
        ("tennis racket", "tennis racquet"),
    ],
)
def test_spelling_variants_give_the_first_as_their_noun(tagger, spellings):
    for spelling in spellings:
        assert nouns(tagger, f"a cat near the {spelling}") == ["cat", spellings[0]]


def test_a_canonical_noun_is_its_own_canonical_noun():
    lexicon = load_lexicon()
    canonical_nouns = {lexicon.canonicalize(entry.word) for entry in lexicon.things()}
    assert [noun for noun in canonical_nouns if lexicon.canonicalize(noun) != noun] == []


def test_an_override_of_a_variant_applies_to_the_canonical_noun():
    overrides = Overrides(
        frozenset(["surf board", "hot dog"]), frozenset(["hotdog"]), {"cellphone": "tv"}
    )
    assert canonicalize_overrides(overrides, load_lexicon()) == Overrides(
        frozenset(["surfboard", "hot dog"]), frozenset(["hotdog"]), {"cell phone": "tv"}
    )


def test_the_literal_recipe_splits_compounds_and_keeps_synonyms(tagger):
    found = nouns(tagger, "A man on top of a horse eats hot dogs", literal_nouns)
    judge = NounJudge(load_split("m-owodb").known(1), load_lexicon())
    assert (found, [noun for noun in found if judge.literal(noun).reason.kept]) == (
        ["man", "top", "horse", "dog"], ["man", "top"],
    )  # fmt: skip


PIECES = st.sampled_from(
    ["İ", "🙂", "-", "\n", " ", "a ", "Hot ", "dogs", "stop ", "sign ", "arafed ", "'s", "ß"]
)


@given(st.lists(PIECES, max_size=12).map("".join))
def test_mentions_are_ordered_spans_of_the_caption(tagger, caption):
    mentions = find_nouns(next(tagger([caption])), load_lexicon())
    edges = [0, *(edge for m in mentions for edge in (m.start, m.stop)), len(caption)]
    assert edges == sorted(edges)
    assert all(caption[m.start].lower()[0] == m.noun[0] for m in mentions)


@pytest.mark.parametrize(
    ("classes", "reasons"),
    [
        ("sofa", {"couch": "known-class", "bench": "object"}),
        (
            "person dog",
            {"man": "kind-of-known", "people": "kind-of-known", "puppy": "kind-of-known"},
        ),
        ("person dog", {"hot dog": "object", "toaster": "object", "animal": "broader-term"}),
        ("aeroplane cat cow", {"jet": "kind-of-known", "plane": "synonym", "cattle": "synonym"}),
        (
            "cat bird boat",
            {"kitten": "kind-of-known", "sailboat": "kind-of-known", "kite": "object"},
        ),
        (
            "diningtable tvmonitor",
            {"table": "head-noun", "monitor": "head-noun", "tv": "known-class"},
        ),
        ("person", dict.fromkeys("television egg controller fan speaker tiger".split(), "object")),
        ("person tvmonitor", {"television": "synonym", "sports fan": "kind-of-known"}),
        ("bicycle boat", {"ship": "kind-of-known", "ladder": "object", "london": "abstract"}),
        ("hot_dog teddy_bear", {"dog": "object", "bear": "object", "hotdog": "known-class"}),
        ("cat", {"top": "relational", "street": "place", "tennis": "abstract", "hand": "part"}),
        (
            "cat",
            {"man": "object", "water": "substance", "zorblax": "unlisted", "stop sign": "object"},
        ),
        (
            "SuctionTube Scalpel",
            {"suction tube": "known-class", "tube": "head-noun", "hook": "object"},
        ),
        (
            "fish jellyfish penguin shark",
            {"goldfish": "kind-of-known", "starfish": "object", "puffin": "object"},
        ),
    ],
)
def test_decisions(classes, reasons):
    judge = NounJudge(
        [SplitClass(1, name, plain_words(name)) for name in classes.split()], load_lexicon()
    )
    assert {noun: judge(noun).reason for noun in reasons} == reasons


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('keep = "kite"', "not an overrides file"),
        ('keeps = ["kite"]', "not an overrides file"),
        ('keep = ["kite"]\ndrop = ["Kite"]', "two rules for 'kite'"),
        ('[treat_as]\ndesk = "tabel"', "'tabel', which is no class"),
    ],
)
def test_bad_overrides(tmp_path, content, message):
    with pytest.raises(OwodError, match=message):
        read_overrides(write(tmp_path / "o.toml", content), load_split("m-owodb"))


@pytest.mark.parametrize("source", ["coco-text", "blip-captions/nucleus.json"])
def test_real_captions_meet_the_targets(real_data, tagger, source):
    captions = [row["caption"] for row in coco_captions(real_data / source)]
    tagged = list(tagger(captions))
    leaks, kept, filler = measure(captions, tagged, load_split("m-owodb"), literal=False)
    assert (leaks <= 2, kept >= 95, filler <= 0.2) == (True, True, True), (leaks, kept, filler)
    assert (
        measure(captions, tagged, load_split("m-owodb"), literal=True).captions_with_a_known_class
        > 40
    )
