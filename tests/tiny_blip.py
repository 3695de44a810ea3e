"""A BLIP of the real architecture, trained for seconds to name the colour of a plain photo."""

import random

import torch
from transformers import (
    BertTokenizer,
    BlipConfig,
    BlipForConditionalGeneration,
    BlipImageProcessor,
    BlipProcessor,
)

# Each colour has several captions, of different lengths, so that searches have choices to make.
SCENES = {
    (220, 30, 30): ["a kite", "a red kite in the sky", "a kite"],
    (30, 200, 30): ["a dog on the grass with a frisbee", "a dog with a frisbee", "a green frisbee"],
    (30, 30, 220): ["a boat", "a blue boat and an umbrella", "a boat and an umbrella"],
}
PROMPT = "a picture of"


def train_tiny_blip(directory, step_count=250):
    words = sorted(
        {word for texts in SCENES.values() for word in " ".join([PROMPT, *texts]).split()}
    )
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[DEC]"]
    tokenizer = BertTokenizer(vocab={word: n for n, word in enumerate(special + words)})
    images = BlipImageProcessor(size={"height": 32, "width": 32})
    sizes = {"intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 5, "sep_token_id": 3, "pad_token_id": 0}
    config = BlipConfig(
        text_config=sizes | tokens | {"hidden_size": 32},
        vision_config=sizes | {"hidden_size": 48, "image_size": 32, "initializer_range": 0.02},
    )
    torch.manual_seed(0)
    model, chance = BlipForConditionalGeneration(config), random.Random(0)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(step_count):
        colours = chance.choices(list(SCENES), k=16)
        texts = [f"{PROMPT} {chance.choice(SCENES[colour])}" for colour in colours]
        ids = tokenizer(texts, padding=True, return_tensors="pt").input_ids
        ids[:, 0] = tokens["bos_token_id"]
        loss = model(pixels_of(colours), ids, labels=ids.masked_fill(ids == 0, -100)).loss
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    model.save_pretrained(directory)
    BlipProcessor(images, tokenizer).save_pretrained(directory)


def pixels_of(colours, noise=0.3):
    plain = (torch.tensor(colours) / 255 - 0.45) / 0.27
    return plain[:, :, None, None] + noise * torch.randn(len(colours), 3, 32, 32)
