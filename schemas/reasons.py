"""Why a noun is kept or dropped: the values of `noun_decisions.reason`."""

from enum import StrEnum


class Reason(StrEnum):
    OBJECT = "object"
    UNLISTED = "unlisted"
    NOT_A_CLASS_NAME = "not-a-class-name"
    KEEP = "override-keep"
    KNOWN = "known-class"
    SYNONYM = "synonym"
    KIND = "kind-of-known"
    HEAD = "head-noun"
    BROADER = "broader-term"
    TREATED_AS = "override-class"
    RELATIONAL = "relational"
    PLACE = "place"
    PART = "part"
    SUBSTANCE = "substance"
    ABSTRACT = "abstract"
    DROP = "override-drop"

    @property
    def kept(self) -> bool:
        return self in (Reason.OBJECT, Reason.UNLISTED, Reason.NOT_A_CLASS_NAME, Reason.KEEP)


EXPLANATIONS = {
    Reason.OBJECT: "An object that no known class covers.",
    Reason.UNLISTED: "A noun that the lexicon lacks: a new word, a brand or a typo.",
    Reason.NOT_A_CLASS_NAME: "With `--nouns literal`: not spelt like a known class.",
    Reason.KEEP: "An override keeps it, or ties it to a class that is not yet known.",
    Reason.KNOWN: "A known class's name, in any spelling.",
    Reason.SYNONYM: "Another word for a known class, as bike is for motorcycle.",
    Reason.KIND: "A kind of a known class, as puppy is of dog.",
    Reason.HEAD: "It ends as a known class does, like table or coffee table for dining table.",
    Reason.BROADER: "A wider word that may mean a known class, such as animal.",
    Reason.TREATED_AS: "An override ties it to a known class.",
    Reason.RELATIONAL: "It places, counts or frames other things: top, group, picture.",
    Reason.PLACE: "A place, building or piece of landscape.",
    Reason.PART: "A part of a body, or a surface.",
    Reason.SUBSTANCE: "A material or liquid with no shape of its own.",
    Reason.ABSTRACT: "An activity, time, quality or other thing that has no outline.",
    Reason.DROP: "An override drops it.",
}
