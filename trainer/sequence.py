"""`owod sequence`: learn a split's tasks one after another, and score each."""

import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

from data_catalog.catalog import Catalog
from data_catalog.files import encode_json
from data_catalog.outputs import LEDGER_NAME, OutputFile, require_empty_directory
from data_catalog.pins import pin_snapshot
from schemas.errors import SettingsError
from schemas.evaluate_settings import EvaluateSettings
from schemas.train_settings import TrainSettings
from trainer.evaluation.evaluate import evaluate
from trainer.evaluation.ground_truth import GroundTruth
from trainer.evaluation.scores import Scores
from trainer.ranks import Ranks
from trainer.run_folder import RunFolder
from trainer.run_start import lock_directory
from trainer.train import train

_SCORES_NAME = "scores.json"


def run_sequence(config: str | PathLike[str] | None, given: Mapping[str, Any]) -> list[Scores]:
    """`given` is as for `train`, with `protocol` and `ap`. Only rank 0 gets the scores."""
    given = dict(given)
    scoring = {name: given.pop(name, None) for name in ("protocol", "ap")}
    whole = TrainSettings.load("train", config, given)
    if whole.from_run:
        raise SettingsError("A sequence starts each task from the one before. Leave out --from.")
    catalog, ranks = Catalog(whole.catalog, whole.snapshot), Ranks(whole.device)
    # Before hours of training, rather than after.
    GroundTruth.from_catalog(catalog)
    catalog.split.known(whole.task)
    pinned = {"catalog": whole.catalog, "snapshot": catalog.snapshot.id, "device": whole.device}
    last = whole.task if "task" in whole.model_fields_set else catalog.split.tasks[-1]

    results, earlier = [], None
    runs = [RunFolder(whole.out / f"task-{task}") for task in catalog.split.tasks]
    with catalog.held(), ExitStack() as stack:
        if ranks.leads:
            _check_output_directory(whole.out, runs)
            stack.enter_context(lock_directory(whole.out))
        ranks.wait()
        for task in range(1, last + 1):
            out = runs[task - 1].path
            own = {**pinned, "task": task, "out": out, "from_run": earlier}
            scored = EvaluateSettings.load("evaluate", None, {**scoring, **pinned, "run": out})
            train(TrainSettings.load("train", config, given | own))
            if ranks.leads:
                if task == 1:  # between tasks, no run pins the snapshot
                    root, record_file = catalog.store.root, runs[0].record_file
                    stack.enter_context(
                        pin_snapshot(root, catalog.snapshot.id, whole.out, record_file)
                    )
                results += evaluate(scored)
                _write_scores(whole.out / _SCORES_NAME, results)
            ranks.wait()
            earlier = None if whole.scores_regions else out
    return results


def _check_output_directory(path: Path, runs: list[RunFolder]) -> None:
    if not runs[0].record_file.exists():
        require_empty_directory(path, allow=[_SCORES_NAME, *(run.path.name for run in runs)])
    for run in runs:
        run.check_output_directory()
    if not _is_unrecorded_scores_file(path / _SCORES_NAME):
        OutputFile(path / _SCORES_NAME, "sequence")


def _write_scores(path: Path, results: list[Scores]) -> None:
    if _is_unrecorded_scores_file(path):
        path.unlink()
    OutputFile(path, "sequence").write_bytes(encode_json([each.to_dict() for each in results]))


def _is_unrecorded_scores_file(path: Path) -> bool:
    """Whether `path` is the output of a 0.1.0 sequence, which kept no ledger."""
    first_run = RunFolder(path.with_name("task-1"))
    if path.with_name(LEDGER_NAME).exists() or not first_run.finished:
        return False
    with suppress(OSError, ValueError, LookupError, TypeError):
        keys = set(json.loads(path.read_bytes())[0])
        return first_run.record().revision == 1 and keys == {field.name for field in fields(Scores)}
    return False
