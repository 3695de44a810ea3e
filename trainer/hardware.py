"""Choosing devices, precision and batch size from what the machine has."""

import platform
from collections.abc import Callable, Iterable
from itertools import islice

import torch

from schemas.errors import ModelError, SettingsError
from schemas.progress import note


def choose_device(setting: str) -> torch.device:
    if setting == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingsError(
            f"There is no device {setting}: torch sees {torch.cuda.device_count()} GPUs. "
            "Use --device auto."
        )
    return device


def uses_bf16(device: torch.device, precision: str) -> bool:
    """Emulated bf16 is slower than fp32, so `auto` asks for it only where it is native."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(device, precision))


def fastest_precision(device_name: str) -> str:
    """For inference."""
    device = choose_device(device_name)
    if uses_bf16(device, "auto"):
        return "bf16"
    if device.type == "cuda":
        return "fp16"
    return "int8" if platform.machine().lower() in ("x86_64", "amd64") else "fp32"


def all_devices(setting: str) -> list[str]:
    """Every GPU, unless the setting names one device."""
    if choose_device(setting).type == "cuda" and ":" not in setting:
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [str(choose_device(setting))]


class Batcher:
    """Runs work in batches, and halves them for good when the device runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run[Item, Result](
        self, work: Callable[[list[Item]], list[Result]], items: Iterable[Item]
    ) -> list[Result]:
        source, waiting, results = iter(items), list[Item](), list[Result]()
        while waiting := waiting + list(islice(source, max(0, self.size - len(waiting)))):
            batch = waiting[: self.size]
            try:
                results += work(batch)
                del waiting[: len(batch)]
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise ModelError(
                        "The GPU cannot hold even one image. Free its memory, or use --device cpu."
                    ) from None
                self.size = len(batch) // 2
                note(f"Out of memory; going on in batches of {self.size}.")
        return results
