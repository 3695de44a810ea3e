"""The stage that captions images. Its inputs are (key = the image's digest, path)."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipelines.stages.base import TorchStage
from pipelines.text_model import get_image_cache_params
from schemas.caption_settings import CaptionSettings
from schemas.snapshot import ModelVersion
from schemas.tables import TEXT
from trainer.pretrained import loading

_TAG_WORDS_REVISION = "64cd64663e316e8171de5526d5583d68"  # change it with tag_words.txt


@dataclass(frozen=True)
class Captions(TorchStage):
    """Captions from BLIP, or one of tags from CLIP."""

    source: str
    model: ModelVersion
    settings: CaptionSettings
    name, unit = "captions", "photos"
    schema = pa.schema([("key", TEXT), ("captions", pa.list_(TEXT))])

    @property
    def shard_size(self) -> int:
        return 1024 if self.on_gpu else 64

    @property
    def recipe(self) -> dict[str, Any]:
        common = {"version": 1, "source": self.source, "model": self.model.revision}
        if self.source == "clip-tags":
            tagging = {"tags": self.settings.tags, "lexicon": _TAG_WORDS_REVISION}
            return common | tagging | get_image_cache_params(self.model)
        return common | self.settings.deciding() | {"precision": self.model.precision}

    def explaining_failure(self) -> AbstractContextManager[None]:
        return loading("captioner" if self.source == "blip" else "text model", self.model.name)

    def load(self) -> Any:
        if self.source == "clip-tags":
            from pipelines.captioning.clip_tags import ClipTagger

            return ClipTagger(self.model, self.settings.tags, self.device)
        from pipelines.captioning.blip import Captioner

        return Captioner(self.model, self.settings, self.device)

    def compute(self, inputs: pa.Table) -> pa.Table:
        captions = self.loaded()(inputs["path"].to_pylist(), inputs["key"].to_pylist())
        return pa.table([inputs["key"], captions], schema=self.schema)
