import argparse
import importlib
import json
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

DATASETS = dict.fromkeys(
    ("text", "nouns", "noun_quality", "evaluate", "audit", "scale"), "coco-text"
) | {
    "captions": "voc",
    "overfit": "voc",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("name", choices=[*DATASETS, "train", "predict", "transport", "gpu"])
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--dataset", type=Path, help="COCO val2017's folder; for captions and overfit, VOC's"
    )
    arguments = parser.parse_args()
    usual = Path(__file__).parents[2] / "shared" / "data" / DATASETS.get(arguments.name, "")
    dataset = arguments.dataset or usual
    if arguments.name in DATASETS and not dataset.exists():
        sys.exit(f"There is no dataset at {dataset}. Give one with --dataset.")
    report = importlib.import_module(f"benchmarks.{arguments.name}").run(dataset)
    ratios = {case: peer / ours for case, (peer, ours) in report.seconds.items()}
    machine = {
        "processor": platform.machine(),
        "cores": os.cpu_count(),
        **{name: version(name) for name in ("torch", "numpy", "transformers", "open_clip_torch")},
    }
    if arguments.json:
        seconds = {case: timing._asdict() for case, timing in report.seconds.items()}
        print(
            json.dumps({"ratios": ratios, "seconds": seconds, **report.facts, "machine": machine})
        )
        return
    for case, (peer, ours) in report.seconds.items():
        print(f"{case}: peer {peer:.3f} s, owod {ours:.3f} s, {ratios[case]:.1f}x")
    for name, value in (report.facts | machine).items():
        print(f"{name}: {value}")


main()
