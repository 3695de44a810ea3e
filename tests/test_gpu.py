import pytest
import torch
from transformers import BlipConfig, BlipForConditionalGeneration

from benchmarks import gpu


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_device_check_agrees_with_its_peers(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    torch.manual_seed(0)
    blip = BlipForConditionalGeneration(
        BlipConfig(text_config=sizes, vision_config=sizes | {"image_size": 32})
    )
    # It stops at the first result that differs from its peer's.
    report = gpu.check(device, images=2, blip=blip.eval(), size=56)
    assert report.seconds.keys() >= {"embed", "captions", "five_captions"}
    assert 0 < report.facts["lite_final_loss"] < 100
