"""From tagged words to nouns. Nothing here knows a class, so a new split reuses the result."""

from collections.abc import Iterator
from typing import NamedTuple

from pipelines.nouns.lexicon import NOT_A_NOUN, Entry, Lexicon
from pipelines.nouns.tagger import Token

_ADJECTIVE = ("JJ", "JJR", "JJS")
_OPENERS = ("DT", "PRP$", "POS", "CD", *_ADJECTIVE)  # only a noun phrase can go on after these
_CONTENT = ("NN", "JJ", "VB", "FW", "UH")
_AUXILIARIES = ("does", "has", "is", "was")  # each looks like a plural
_ONE = ("a", "an", "one", "another", "this")


class Mention(NamedTuple):
    noun: str
    start: int
    stop: int


def literal_nouns(tokens: list[Token], lexicon: Lexicon) -> list[Mention]:
    """The paper's recipe: each word that is tagged as a noun, in the singular."""
    return [_mention([token], lexicon) for token in tokens if _tagged_noun(token)]


def find_nouns(tokens: list[Token], lexicon: Lexicon) -> list[Mention]:
    tokens = [token for token in tokens if token.text != "-"]
    mentions: list[Mention] = []
    for first, stop in _spans(tokens, lexicon):
        previous = mentions[-1] if mentions else None
        if stop - first == 1 and _qualifies(tokens, first, lexicon):
            modifier = tokens[first - 1]
            overlaps = previous is not None and previous.stop > modifier.start
            if not overlaps or (previous and previous.start == modifier.start):
                del mentions[len(mentions) - overlaps :]
                first -= 1
        mention = _mention(tokens[first:stop], lexicon)
        mentions.append(mention._replace(noun=_resolve_noun(mention.noun, tokens, stop, lexicon)))
    return mentions


def _resolve_noun(noun: str, tokens: list[Token], stop: int, lexicon: Lexicon) -> str:
    """The canonical noun for the sense that the caption selects. The noun ends before `stop`."""
    if noun == "couple" and not any(
        t.text == "of" or t.tag.startswith(("NN", "JJ")) for t in tokens[stop : stop + 1]
    ):
        return "people"  # it has no complement, as "a couple of horses" does
    entry = lexicon.entry(noun)
    if entry and entry.cues and entry.cued_noun:
        words = {form for token in tokens for form in (token.text, lexicon.singular(token.text))}
        if not words.isdisjoint(entry.cues):
            return entry.cued_noun
    return lexicon.canonicalize(noun)


def _spans(tokens: list[Token], lexicon: Lexicon) -> Iterator[tuple[int, int]]:
    """Nouns from left to right; the longest compound wins."""
    first = 0
    while first < len(tokens):
        stop = first + 1
        if tokens[first].tag.startswith(_CONTENT) or tokens[first].text in lexicon:
            longer = (n for n in (first + 3, first + 2) if _is_compound(tokens, first, n, lexicon))
            stop = next(longer, stop)
            if stop > first + 1 or _is_noun(tokens, first, lexicon):
                yield first, stop
        first = stop


def _is_compound(tokens: list[Token], first: int, stop: int, lexicon: Lexicon) -> bool:
    if stop > len(tokens):
        return False
    words = tokens[first:stop]
    # The tagger often gives up on a compound's last word, so nearly any tag will do there.
    *modifiers, last = words
    if not all(t.tag.startswith(_CONTENT) and t.tag not in ("VBZ", "VBD") for t in modifiers):
        return False
    is_modal = last.tag == "MD" and any(t.tag == "VB" for t in tokens[stop : stop + 1])
    if is_modal or not last.tag.startswith((*_CONTENT, "RB", "MD")):
        return False
    if not all(token.text.isalpha() for token in words):
        return False
    text = " ".join([token.text for token in words[:-1]] + [lexicon.singular(words[-1].text)])
    entry = lexicon.find(text) or lexicon.find(" ".join(token.text for token in words))
    if entry is None:
        return False
    opening, head = lexicon.entry(words[0].text), lexicon.entry(lexicon.singular(words[-1].text))
    if opening and opening.colour and head and (head.is_thing or head.category == "part"):
        return False  # a black sheep in a photo is a sheep
    if head and head.colour and _describes_next(tokens, stop - 1, head, lexicon):
        return False  # "a large white plane" holds no butterfly
    if words[0].tag == "VBG" and _tag_before(tokens, first).startswith("NN"):
        return False  # a verb and its object: "a man riding horses"
    if entry.category == "abstract" and head and head.category == "object":
        return False  # captions are literal: a kitchen cabinet is no group of advisers
    if entry.category == "abstract" and opening and opening.is_thing and last.text.endswith("ing"):
        return False  # a subject and its verb: "an airplane landing"
    if entry.is_thing:
        return not _is_verb_here(tokens, stop - 1, lexicon) or " " in entry.word
    if _is_compound(tokens, stop - 1, stop + 1, lexicon):
        return False  # "red fire" must not take a word from "fire hydrant"
    # "white water" is a compound, but an adjective must not make an object vanish.
    describes = words[0].tag in _ADJECTIVE and head is not None and head.is_thing
    return " " in entry.word and _tagged_noun(words[-1]) and not describes


def _is_noun(tokens: list[Token], at: int, lexicon: Lexicon) -> bool:
    token = tokens[at]
    if token.text in _AUXILIARIES:
        return False
    entry = lexicon.entry(lexicon.singular(token.text))
    if entry.category == NOT_A_NOUN if entry else token.text.endswith(("ing", "less")):
        return False
    if (
        entry
        and entry.attributive
        and entry.word == token.text
        and _precedes_noun(tokens, at, lexicon)
    ):
        return False
    if entry and entry.adjective_uses is not None and entry.word == token.text:
        if _describes_next(tokens, at, entry, lexicon):
            return False
        # "a remote", "an orange": an adjective with no noun to describe is one itself.
        if token.tag in _ADJECTIVE:
            return entry.is_thing and _tag_before(tokens, at) in _OPENERS
    if _tagged_noun(token):
        return not _is_verb_here(tokens, at, lexicon)
    return entry is not None and entry.is_thing and _is_mistagged(tokens, at, entry)


def _precedes_noun(tokens: list[Token], index: int, lexicon: Lexicon) -> bool:
    following = index + 1
    is_tagged = following < len(tokens) and _tagged_noun(tokens[following])
    return (
        is_tagged
        and not _is_verb_here(tokens, following, lexicon)
        and not tokens[following].text.endswith("ing")
    )


def _is_mistagged(tokens: list[Token], at: int, entry: Entry) -> bool:
    """Whether a word for a thing is a noun here, though the tagger took it for something else."""
    token, before = tokens[at], _tag_before(tokens, at)
    after = tokens[at + 1].tag if at + 1 < len(tokens) else ""
    if not token.tag.startswith((*_CONTENT, "RB", "MD")):
        return False
    only_a_noun = entry.verb_uses is None and entry.adjective_uses is None
    if only_a_noun and token.tag != "MD" and not token.text.endswith("ing"):
        return True
    # The tagger guesses an adverb for a rare noun, and a past tense for `bed` and `sled`.
    is_guess = entry.adjective_uses is None and (token.tag == "RB" or token.text.endswith("ed"))
    if token.tag in ("VBG", "VBN", "VBD", "RB", "MD") and not is_guess:
        return before in _OPENERS and not after.startswith(_CONTENT)
    if entry.verb_uses is None or before in (*_OPENERS, "IN"):
        return True
    if before.startswith("NN") and entry.verb_uses > entry.noun_uses and _follows_list(tokens, at):
        return False  # "a man and a dog stand together"
    # A verb after a singular noun would end in -s: "a kitchen sink".
    if token.text == entry.word and before in ("NN", "NNP", ",", "CC", "VBG", "VBN"):
        return before.startswith("NN") or after not in ("DT", "PRP$", "PRP", "RP")
    return before in ("VBG", "VBN", "CC", ",") and entry.noun_uses >= entry.verb_uses


def _describes_next(tokens: list[Token], at: int, entry: Entry, lexicon: Lexicon) -> bool:
    """As in "an orange cat" and "orange and white"."""
    following = tokens[at + 1 : at + 3]
    if following and following[0].tag.startswith(("NN", "JJ")):
        return entry.colour or (entry.adjective_uses or 0) >= entry.noun_uses
    neighbours = [following, tokens[max(at - 2, 0) : at][::-1]]
    for link, other in (pair for pair in neighbours if len(pair) == 2):
        beside = lexicon.entry(other.text)
        if entry.colour and link.text in ("and", ",") and beside and beside.colour:
            return True
    return False


def _is_verb_here(tokens: list[Token], at: int, lexicon: Lexicon) -> bool:
    """In "a man rides", `rides` cannot be a plural, since the phrase opens with `a`."""
    entry = lexicon.entry(lexicon.singular(tokens[at].text))
    if not entry or entry.verb_uses is None or entry.word == tokens[at].text:
        return False
    if at < 2 or tokens[at - 1].tag != "NN":
        return False
    earlier = (t for t in reversed(tokens[:at]) if not t.tag.startswith(("NN", "JJ")))
    opener = next(earlier, None)
    return opener is not None and opener.text in _ONE and entry.verb_uses > entry.noun_uses


def _follows_list(tokens: list[Token], at: int) -> bool:
    """Whether the word stands between a list of nouns and an adverb, as a verb would."""
    earlier = (t for t in reversed(tokens[:at]) if not t.tag.startswith(("NN", *_OPENERS)))
    adverb_next = any(token.tag in ("RB", "RP") for token in tokens[at + 1 : at + 2])
    return adverb_next and next(earlier, tokens[at]).tag == "CC"


def _qualifies(tokens: list[Token], at: int, lexicon: Lexicon) -> bool:
    """Whether the word before says what a vague noun is, as in "stop sign"."""
    if not at or tokens[at - 1].tag not in ("NN", "NNP", "VB"):
        return False
    if tokens[at - 1].tag == "VB" and at > 1 and tokens[at - 2].tag in ("TO", "MD", "CC", "NNS"):
        return False
    head, modifier = (lexicon.entry(lexicon.singular(tokens[i].text)) for i in (at, at - 1))
    if not (head and modifier and head.vague and head.is_thing):
        return False
    return (
        not modifier.is_thing
        and modifier.adjective_uses is None
        and modifier.category != "substance"
    )


def _tag_before(tokens: list[Token], at: int) -> str:
    return tokens[at - 1].tag if at else "DT"  # captions often leave out their first article


def _tagged_noun(token: Token) -> bool:
    return token.tag.startswith("NN") and len(token.text) > 1 and token.text.isalpha()


def _mention(words: list[Token], lexicon: Lexicon) -> Mention:
    noun = lexicon.singular(" ".join(token.text for token in words))
    return Mention(noun, words[0].start, words[-1].start + len(words[-1].text))
