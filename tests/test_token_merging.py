import pytest
import torch
from transformers import BlipConfig, BlipForConditionalGeneration

from pipelines.captioning.network import Decoding
from pipelines.captioning.vision import encode_images, merge_tokens


def merge_naively(states, sizes, merge_count):
    """One image, with a loop over token pairs."""

    def compute_cost(source, target):
        weight = sizes[source] * sizes[target] / (sizes[source] + sizes[target])
        return float(weight * (states[source] - states[target]).square().sum())

    pairs = [
        min((compute_cost(source, target), source, target) for target in range(1, len(sizes), 2))
        for source in range(2, len(sizes), 2)
    ]
    groups = {index: [index] for index in range(len(sizes))}
    for _, source, target in sorted(pairs)[:merge_count]:
        groups[target] += groups.pop(source)
    means = [sizes[group] @ states[group] / sizes[group].sum() for group in groups.values()]
    return torch.stack(means), torch.stack([sizes[group].sum() for group in groups.values()])


@pytest.mark.parametrize(("token_count", "merge_count"), [(3, 1), (20, 9), (41, 7)])
def test_merging_equals_a_naive_loop(token_count, merge_count):
    torch.manual_seed(token_count)
    states, sizes = torch.randn(3, token_count, 8), torch.randint(1, 6, (3, token_count)).float()
    merged_states, merged_sizes = merge_tokens(states, sizes, merge_count)
    for index in range(3):
        expected = merge_naively(states[index], sizes[index], merge_count)
        torch.testing.assert_close((merged_states[index], merged_sizes[index]), expected)


@torch.inference_mode()
def test_merging_identical_tokens_changes_no_logit():
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "initializer_range": 0.2}
    torch.manual_seed(0)
    config = BlipConfig(text_config=sizes, vision_config=sizes | {"image_size": 128})
    model = BlipForConditionalGeneration(config).eval()
    model.vision_model.embeddings.position_embedding.zero_()
    pixels = torch.randn(2, 3, 1, 1).repeat(1, 1, 128, 128)
    pixels[..., :48] *= -2  # two flat regions of unequal area

    def compute_logits(merge_ratio):
        image_tokens = encode_images(model.vision_model, pixels, merge_ratio)
        decoding = Decoding(model.text_decoder, image_tokens)
        decoding.step(torch.tensor([[5, 6], [5, 6]]))
        decoding.keep(torch.tensor([1, 1]))
        return image_tokens.states.shape[1], decoding.step(torch.tensor([[7], [8]]))

    (token_count, logits), (_, expected) = compute_logits(0.7), compute_logits(0)
    assert token_count == 22
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)
