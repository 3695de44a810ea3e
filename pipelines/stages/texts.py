"""Stages that read text. Their only input is the key, which is the text itself."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipelines.captioning.flags import caption_flag
from pipelines.nouns.extraction import find_nouns, literal_nouns
from pipelines.nouns.lexicon import lexicon_revision, load_lexicon
from pipelines.nouns.tagger import Tagger
from pipelines.stages.base import Stage, TorchStage, as_lists
from schemas.snapshot import ModelVersion
from schemas.tables import TEXT, VECTOR, WHOLE
from trainer.pretrained import loading

_MENTION = pa.struct([("noun", TEXT), ("start", WHOLE), ("stop", WHOLE)])


@dataclass(frozen=True)
class Nouns(Stage):
    """A caption's nouns and where they stand, and its flag."""

    tagger: ModelVersion
    literal: bool
    name, unit, shard_size = "nouns", "captions", 8192
    schema = pa.schema([("key", TEXT), ("mentions", pa.list_(_MENTION)), ("flag", TEXT)])

    @property
    def recipe(self) -> dict[str, Any]:
        revisions = {"tagger": self.tagger.revision, "lexicon": lexicon_revision()}
        return {"version": 2, "literal": self.literal, **revisions}

    def explaining_failure(self) -> AbstractContextManager[None]:
        return loading("tagger", self.tagger.name)

    def load(self) -> Tagger:
        return Tagger(self.tagger.name)

    def compute(self, inputs: pa.Table) -> pa.Table:
        extract, lexicon = literal_nouns if self.literal else find_nouns, load_lexicon()
        captions = inputs["key"].to_pylist()
        mentions = [extract(tokens, lexicon) for tokens in self.loaded()(captions)]
        flags = [caption_flag(caption) for caption in captions]
        return pa.table([captions, mentions, flags], schema=self.schema)


@dataclass(frozen=True)
class Embeddings(TorchStage):
    """A prompt's unit vector, from CLIP or from OWL-ViT."""

    model: ModelVersion
    owlvit: bool
    name, unit, shard_size = "embeddings", "prompts", 4096
    schema = pa.schema([("key", TEXT), ("vector", VECTOR)])

    @property
    def recipe(self) -> dict[str, Any]:
        return {"version": 1, "model": self.model.revision}

    def explaining_failure(self) -> AbstractContextManager[None]:
        return loading("OWL-ViT" if self.owlvit else "text model", self.model.name)

    def load(self) -> Any:
        if self.owlvit:
            from pipelines.regions.owlvit_text import OwlVitText

            return OwlVitText(self.model, self.device)
        from pipelines.text_encoder import TextEncoder

        return TextEncoder(self.model, self.device)

    def compute(self, inputs: pa.Table) -> pa.Table:
        vectors = self.loaded()(inputs["key"].to_pylist())
        return pa.table([inputs["key"], as_lists(vectors)], schema=self.schema)
