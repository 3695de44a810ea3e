"""CLIP's text tower, with no padding and each shared prefix computed once.

Attention is causal, so a token's state depends only on the tokens before it. Sorted prompts are
merged into a prefix tree, and the tree is run as one sequence in which each token keeps its own
position and attends to its ancestors alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import open_clip
import torch
import torch.nn.functional as F

from pipelines.text_model import open_clip_arguments
from schemas.snapshot import ModelVersion
from trainer.hardware import choose_device

# Attention costs the square of a tree's size; the dense layers want many rows at once.
_TREE_TOKENS = 128
_TREES_AT_ONCE = {"cpu": 8, "cuda": 256}


@dataclass
class _Tree:
    tokens: list[int] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)  # per prompt, the nodes that spell it


class TextEncoder:
    def __init__(self, version: ModelVersion, device: str, keep_vision: bool = False) -> None:
        name, weights, preprocessing = open_clip_arguments(version)
        model = open_clip.create_model(
            name, weights, force_preprocess_cfg=preprocessing, require_pretrained=True
        )
        causal = isinstance(model, open_clip.CLIP) and model.attn_mask is not None
        if not causal or model.text_pool_type != "argmax":
            raise ValueError("only CLIP's own causal text tower is supported")
        if not keep_vision:
            del model.visual
        self.device = choose_device(device)
        self.model = model.to(self.device).eval()
        self.tokenizer = open_clip.get_tokenizer(name)

    @torch.inference_mode()
    def __call__(self, prompts: Sequence[str]) -> np.ndarray:
        """[len(prompts), T] unit vectors, computed in fp32."""
        # The end token has the highest id, and it is where CLIP reads its result.
        tokenised = self.tokenizer(list(prompts))
        ends = (tokenised.argmax(-1) + 1).tolist()
        sequences = [row[:end] for row, end in zip(tokenised.tolist(), ends, strict=True)]
        order = sorted(range(len(sequences)), key=sequences.__getitem__)
        trees = list(_plant([sequences[index] for index in order]))
        step = _TREES_AT_ONCE[self.device.type]
        vectors = torch.cat([self._run(trees[i : i + step]) for i in range(0, len(trees), step)])
        return vectors.cpu().numpy()[np.argsort(order)]

    def _run(self, trees: list[_Tree]) -> torch.Tensor:
        size = max(len(tree.tokens) for tree in trees)
        tokens, positions = np.zeros((2, len(trees), size), np.int64)
        visible = np.tile(np.eye(size, dtype=bool), (len(trees), 1, 1))
        ends = []
        for number, tree in enumerate(trees):
            tokens[number, : len(tree.tokens)] = tree.tokens
            for path in tree.paths:
                positions[number, path] = range(len(path))
                visible[number][np.ix_(path, path)] = True
                ends.append(number * size + path[-1])
        # Nodes are numbered after their ancestors, so this leaves each seeing only those.
        mask = torch.from_numpy(np.where(np.tril(visible), 0, -np.inf).astype(np.float32))
        model, device = self.model, self.device
        states = model.token_embedding(torch.from_numpy(tokens).to(device))
        states += model.positional_embedding[torch.from_numpy(positions).to(device)]
        states = model.transformer(states, attn_mask=mask[:, None].to(device))
        pooled, project = model.ln_final(states.flatten(0, 1)[ends]), model.text_projection
        return F.normalize(project(pooled) if callable(project) else pooled @ project)


def _plant(sequences: list[list[int]]) -> Iterator[_Tree]:
    """In sorted order, a sequence's longest shared prefix is with the one before it."""
    tree, previous = _Tree(), list[int]()
    for sequence in sequences:
        pairs = zip(previous, sequence, strict=False)
        shared = next((i for i, (a, b) in enumerate(pairs) if a != b), len(previous))
        if tree.paths and len(tree.tokens) + len(sequence) - shared > _TREE_TOKENS:
            yield tree
            tree, shared = _Tree(), 0
        start = len(tree.tokens)
        tree.tokens += sequence[shared:]
        stem = tree.paths[-1][:shared] if shared else []
        tree.paths.append([*stem, *range(start, len(tree.tokens))])
        previous = sequence
    yield tree
