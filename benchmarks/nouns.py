"""The noun stage, with every task's decisions, against spaCy's `nlp.pipe` alone."""

from pathlib import Path

import pyarrow as pa
import spacy

from benchmarks.timing import Report, Timing, coco_captions, require, timed
from data_catalog.overrides import Overrides
from pipelines.nouns.decisions import decide
from pipelines.nouns.lexicon import load_lexicon
from pipelines.nouns.tagger import tagger_source, tagger_version
from pipelines.stages.texts import Nouns
from schemas.splits import load_split


def run(dataset: Path) -> Report:
    captions = list(dict.fromkeys(row["caption"] for row in coco_captions(dataset)))
    nlp = spacy.load(tagger_source("en_core_web_sm"))
    stage = Nouns(tagger_version("en_core_web_sm"), literal=False)
    stage.loaded()

    def plain() -> list[list[int]]:
        return [[token.idx for token in doc if token.pos_ == "NOUN"] for doc in nlp.pipe(captions)]

    def tuned() -> pa.Array:
        mentions = stage.compute(pa.table({"key": captions}))["mentions"].combine_chunks()
        nouns = mentions.flatten().field("noun").unique().to_pylist()
        decide(nouns, load_split("m-owodb"), load_lexicon(), Overrides(), literal=False)
        return mentions

    (peer, offsets), (ours, mentions) = timed(plain), timed(tuned)
    covered = [
        any(mention["start"] <= offset < mention["stop"] for mention in found)
        for starts, found in zip(offsets, mentions.to_pylist(), strict=True)
        for offset in starts
    ]
    # Not all: the stage turns down some words that spaCy takes for nouns, such as "stands".
    share = sum(covered) / len(covered)
    require(share > 0.95, f"only {share:.1%} of spaCy's nouns are found")
    facts = {"captions": len(captions), "share_of_spacy_nouns_found": round(share, 4)}
    return Report({"nouns": Timing(peer, ours)}, facts)
