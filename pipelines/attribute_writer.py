"""`owod attributes`: an instruction model lists attributes of the known classes."""

import re
from collections.abc import Sequence
from pathlib import Path

from data_catalog.files import write_json
from schemas.class_names import plain_words
from schemas.errors import ModelError, SettingsError
from schemas.progress import progress
from schemas.splits import load_split
from trainer.pretrained import (
    hub_version,
    load_pretrained,
    load_tokenizer,
    load_transformers,
    loading,
)

# FOMO's ten, so that a written file is like the published ones.
CATEGORIES = ("Shape", "Color", "Texture", "Size", "Context", "Features", "Appearance",
              "Behavior", "Environment", "Material")  # fmt: skip
_QUESTION = (
    "List eight visual attributes that describe the {category} of a {name} in a photo. "
    "Answer only with short phrases of one to four words, separated by commas."
)
_MOST_TOKENS, _MOST_WORDS = 64, 5


def write_attributes(
    classes: Sequence[str], split: str | None, task: int, out: Path, model: str, device: str
) -> int:
    """The classes are those given, or those that `task` of `split` knows. Gives the count."""
    if bool(classes) == bool(split):
        raise SettingsError("Name the known classes, or give --split; one or the other.")
    if out.exists():
        raise SettingsError(f"{out} exists, and may hold your edits. Delete it, or choose another.")
    known = load_split(split).known(task) if split else []
    names = [entry.words for entry in known] or [plain_words(name) for name in classes]
    with loading("language model", model):
        writer = _Writer(model, device)
    found: dict[str, dict[str, None]] = {category: {} for category in CATEGORIES}
    with progress("attributes", len(names), "classes") as bar:
        for name in names:
            questions = [_QUESTION.format(category=c.lower(), name=name) for c in CATEGORIES]
            for category, answer in zip(CATEGORIES, writer(questions), strict=True):
                found[category] |= dict.fromkeys(phrases(answer))
            bar.update()
    if not any(found.values()):
        raise ModelError(f"{model} answered with no list. Choose a larger instruction model.")
    write_json(out, {category: list(values) for category, values in found.items() if values})
    return sum(map(len, found.values()))


def phrases(answer: str) -> list[str]:
    """The short items of a list, however it is numbered, bulleted or introduced."""
    items = []
    for line in answer.lower().splitlines():
        line = re.sub(r"^\W*(\d+[.)])?\W*", "", line)
        heading, colon, rest = line.partition(":")
        # `round: it has no corners` is an item with a gloss; `the shapes are: a, b` is a list.
        listed = heading if colon and "," not in rest and rest.strip() else rest if colon else line
        for item in re.split(r"[,;]", listed):
            words = re.findall(r"[^\W\d_]+(?:[-'][^\W\d_]+)*", item)
            words = words[words[:1] == ["and"] :]
            if 0 < len(words) <= _MOST_WORDS:
                items.append(" ".join(words))
    return items


class _Writer:
    def __init__(self, name: str, device: str) -> None:
        from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

        from trainer.hardware import choose_device

        version = hub_version(name)
        self.answers_apart = load_pretrained(AutoConfig.from_pretrained, version).is_encoder_decoder
        kind = AutoModelForSeq2SeqLM if self.answers_apart else AutoModelForCausalLM
        self.model = load_transformers(kind, version).to(choose_device(device))
        self.tokenizer = load_tokenizer(version, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token

    def __call__(self, questions: list[str]) -> list[str]:
        tokenizer, chats = self.tokenizer, bool(self.tokenizer.chat_template)
        if chats:
            turns = [[{"role": "user", "content": question}] for question in questions]
            questions = tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=True
            )
        tokens = tokenizer(
            questions, padding=True, add_special_tokens=not chats, return_tensors="pt"
        )
        written = self.model.generate(
            **tokens.to(self.model.device),
            max_new_tokens=_MOST_TOKENS,
            do_sample=False,
            repetition_penalty=1.15,
        )
        written = written[:, 1 if self.answers_apart else tokens["input_ids"].shape[1] :]
        answers = tokenizer.batch_decode(written, skip_special_tokens=True)
        # An answer that hit the limit ends in half an item.
        ends = (tokenizer.pad_token_id, tokenizer.eos_token_id)
        return [
            answer if last in ends else re.sub(r"[^,\n]*$", "", answer)
            for answer, last in zip(answers, written[:, -1].tolist(), strict=True)
        ]
