"""The peer of `owod prepare`: a researcher's script, using each library as it comes."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import open_clip
import pyarrow as pa
import pyarrow.parquet as pq
import spacy
import torch

from benchmarks.timing import coco_captions
from pipelines.nouns.tagger import tagger_source
from schemas.splits import load_split


class StockClip:
    def __init__(self, architecture: str = "ViT-B-32-quickgelu") -> None:
        self.model = open_clip.create_model(architecture, "openai").eval()
        self.tokenizer = open_clip.get_tokenizer(architecture)

    @torch.inference_mode()
    def __call__(self, prompts: Sequence[str]) -> np.ndarray:
        batches = self.tokenizer(list(prompts)).split(64)
        return torch.cat([self.model.encode_text(b, normalize=True) for b in batches]).numpy()


def main(dataset: Path, out: Path) -> None:
    captions = coco_captions(dataset)
    classes = load_split("m-owodb").classes
    known = {entry.words for entry in classes if entry.task == 1}
    docs = spacy.load(tagger_source("en_core_web_sm")).pipe(row["caption"] for row in captions)
    pairs = {
        (str(row["image_id"]), token.lemma_.lower())
        for row, doc in zip(captions, docs, strict=True)
        for token in doc
        if token.pos_ == "NOUN" and token.lemma_.lower() not in known
    }
    rows = [{"image_id": image, "noun": noun} for image, noun in sorted(pairs)]
    pq.write_table(pa.Table.from_pylist(rows), out / "nouns.parquet")
    texts = sorted({noun for _, noun in pairs} | {entry.words for entry in classes})
    vectors = StockClip()([f"a photo of a {text}." for text in texts])
    pq.write_table(pa.table({"text": texts, "vector": list(vectors)}), out / "vectors.parquet")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
