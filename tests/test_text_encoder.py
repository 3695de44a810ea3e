import json

import numpy as np
import open_clip
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.text_encoder import TextEncoder
from pipelines.text_model import get_image_cache_params, text_model_version
from schemas.snapshot import ModelVersion


def stock(name, prompts, weights=None):
    model = open_clip.create_model(name, weights).eval()
    with torch.no_grad():
        return model.encode_text(open_clip.get_tokenizer(name)(prompts), normalize=True).numpy()


@pytest.fixture(scope="module")
def encoder(tiny_clip):
    return TextEncoder(text_model_version(str(tiny_clip)), "cpu")


WORDS = st.sampled_from(
    ["a", "photo", "of", "kite", "kites", "!", "é", "<end_of_text>", "zqxj" * 9]
)


@settings(max_examples=30)
@given(st.lists(st.lists(WORDS, max_size=12).map(" ".join), min_size=1, max_size=60))
def test_any_prompts_equal_padded_batches(encoder, prompts):
    with torch.no_grad():
        expected = encoder.model.encode_text(encoder.tokenizer(prompts), normalize=True)
    np.testing.assert_allclose(encoder(prompts), expected, atol=1e-5)


def test_tag_keeps_its_own_preprocessing(tiny_clip, monkeypatch):
    tiny_config = json.loads((tiny_clip / "open_clip_config.json").read_text())["model_cfg"]
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "ViT-L-14", tiny_config)
    monkeypatch.setattr("pipelines.text_model.hub_file", lambda _, name, *rest: tiny_clip / name)
    version = ModelVersion(name="ViT-L-14:laion2b_s32b_b82k", revision="0" * 40)
    model = TextEncoder(version, "cpu", keep_vision=True).model
    preprocessing = open_clip.get_model_preprocess_cfg(model)
    assert (preprocessing["mean"], preprocessing["std"]) == ((0.5,) * 3, (0.5,) * 3)
    assert get_image_cache_params(version)
    assert not get_image_cache_params(version.model_copy(update={"name": "ViT-B-32:openai"}))


@pytest.mark.real_weights
def test_real_clip_equals_stock_open_clip():
    prompts = ["a photo of a kite.", "a photo of a fire hydrant.", "", "word " * 100]
    ours = TextEncoder(text_model_version("ViT-B-32-quickgelu:openai"), "cpu")(prompts)
    assert (ours * stock("ViT-B-32-quickgelu", prompts, "openai")).sum(1).min() >= 0.99999
