"""`embed`: the text encoder against stock open_clip. `pipeline`: all of `owod prepare`."""

import random
import re
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import owod
from benchmarks.plain_pipeline import StockClip
from benchmarks.timing import Report, Timing, coco_captions, require, run_module, timed
from pipelines.nouns.tagger import tagger_source
from pipelines.text_encoder import TextEncoder
from pipelines.text_model import text_model_version
from schemas.tables import to_rows

_PROMPTS = 1024
_LEAST_COSINE = 0.99999


def run(dataset: Path) -> Report:
    words = {
        w
        for row in coco_captions(dataset)
        for w in re.findall(r"[a-z]{3,}", row["caption"].lower())
    }
    prompts = [f"a photo of a {word}." for word in random.Random(0).sample(sorted(words), _PROMPTS)]
    stock, tuned = StockClip(), TextEncoder(text_model_version("ViT-B-32-quickgelu:openai"), "cpu")
    for warm_up in (stock, tuned):
        warm_up(["a photo of a start."] * 8)
    peer, expected = timed(lambda: stock(prompts))
    ours, vectors = timed(lambda: tuned(prompts))
    cosine = float((expected * vectors).sum(1).min())
    require(cosine >= _LEAST_COSINE, f"the embeddings differ (cosine {cosine})")

    tagger_source("en_core_web_sm")  # neither side is to be timed downloading it
    with tempfile.TemporaryDirectory() as folder:
        plain = run_module("benchmarks.plain_pipeline", dataset.resolve(), folder)
        command = ("prepare", dataset.resolve(), "--catalog", f"{folder}/c", "--split", "m-owodb")
        options = ("--device", "cpu")
        first, again = (run_module("owod", *command, *options) for _ in range(2))
        theirs = dict(to_rows(pq.read_table(f"{folder}/vectors.parquet"), "text", "vector"))
        rows = owod.open_catalog(f"{folder}/c").sql("FROM text_embeddings WHERE kind = 'noun'")
    # The two keep different nouns by design; those that both keep must embed alike.
    both = [
        np.dot(v, theirs[text]) for text, v in to_rows(rows, "text", "vector") if text in theirs
    ]
    require(len(both) > len(rows) / 2 and min(both) >= _LEAST_COSINE, "the pipelines disagree")
    return Report(
        {"embed": Timing(peer, ours), "pipeline": Timing(plain.seconds, first.seconds)},
        {
            "prompts": _PROMPTS,
            "lowest_cosine": cosine,
            "nouns_embedded": {"peer": len(theirs), "ours": len(rows)},
            "rerun_seconds": round(again.seconds, 2),
        },
    )
