"""Results as text, for the command line."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from data_catalog.export import text_table
from data_catalog.holds import LASTS_MINUTES
from trainer.evaluation.scores import HEADLINES, Scores, figure

if TYPE_CHECKING:
    from data_catalog.catalog import Catalog
    from data_catalog.diff import Diff
    from data_catalog.garbage import Garbage
    from data_catalog.verify import Verified


def show_faults(verified: Verified) -> None:
    rows = [(fault.path, fault.problem, ", ".join(fault.snapshots)) for fault in verified.faults]
    if rows:
        print(text_table(["file", "problem", "snapshots"], rows))
    print(f"{verified.shards:,} shards checked, {len(rows):,} faults.")


def show_garbage(garbage: Garbage) -> None:
    if garbage.preparing:
        print(f"A prepare is running, or was killed in the last {LASTS_MINUTES} minutes.")
    if garbage.spared:
        print(
            f"In use, or replaced in the last {LASTS_MINUTES} minutes: {', '.join(garbage.spared)}"
        )
    for snapshot_id, record_file in garbage.pinned:
        print(f"Kept for the unfinished run in {Path(record_file).parent}: {snapshot_id}")
    if garbage.snapshots:
        print(f"Snapshots to delete: {', '.join(garbage.snapshots)}\n")
    sizes = defaultdict(list)
    for path, size in garbage.files.items():
        sizes["tables" if path.startswith("tables") else path.rpartition("/")[0]].append(size)
    if rows := [(folder, len(own), f"{sum(own) / 1e6:,.1f}") for folder, own in sizes.items()]:
        print(text_table(["to delete", "files", "MB"], rows))


def show_history(catalog: Catalog) -> None:
    models = [(role, m.describe()) for role, m in catalog.snapshot.models.items()]
    print("\n" + text_table(["role", "model"], models))
    names = catalog.store.names()
    rows = [
        (s.id, s.created[:19], s.split, ", ".join(n for n in names if names[n] == s.id))
        for s in catalog.store.snapshots()
    ]
    print(text_table(["snapshot", "created (UTC)", "split", "names"], rows), end="")


def show_diff(diff: Diff) -> None:
    print(f"From snapshot {diff.before} to {diff.after}\n")
    if diff.settings:
        rows = [
            (key, *("-" if v is None else v for v in pair)) for key, pair in diff.settings.items()
        ]
        print(text_table(["setting", "before", "after"], rows))
    counts = [(name, change.gained.rows, change.lost.rows) for name, change in diff.changes.items()]
    print(text_table(["", "gained", "lost"], counts))
    for name, change in diff.changes.items():
        signed = [
            (sign, row) for sign, side in zip("+-", change, strict=True) for row in side.examples
        ]
        if signed:
            print(
                text_table([name, *signed[0][1]], [(sign, *row.values()) for sign, row in signed])
            )


def show_scores(scores: Scores, details: bool = True) -> None:
    shown = {key: form for key, form in HEADLINES.items() if getattr(scores, key) is not None}
    if details:
        _show_details(scores)
    if scores.domains:
        rows = [
            (domain, *(figure(row[key], decimals) for key, (_, decimals) in shown.items()))
            for domain, row in scores.domains.items()
        ]
        print(text_table(["domain", *(name for name, _ in shown.values())], rows))
    print(scores.conditions + "\n")
    figures = [
        (name, figure(getattr(scores, key), digits)) for key, (name, digits) in shown.items()
    ]
    print(text_table(["metric", "value"], figures))


def show_tasks(results: list[Scores]) -> None:
    """A row for each task. Under torchrun, only one process has any."""
    if results:
        keys = [key for key in HEADLINES if any(getattr(s, key) is not None for s in results)]
        rows = [(s.task, *(figure(getattr(s, k), HEADLINES[k][1]) for k in keys)) for s in results]
        print(results[0].conditions.partition(" of ")[2] + "\n")
        print(text_table(["task", *(HEADLINES[key][0] for key in keys)], rows))


def _show_details(scores: Scores) -> None:
    rows = [
        (
            c.label,
            c.objects,
            c.detections,
            figure(c.ap),
            figure(c.recall),
            figure(c.precision),
            c.a_ose,
        )
        for c in scores.classes
    ]
    header = ["class", "objects", "detections", "AP", "recall", "precision", "A-OSE"]
    print(text_table(header, rows))
    if scores.unknown_recall is not None:
        for title, recalls in (
            ("hidden class", scores.unknown_by_class),
            ("size", scores.unknown_by_size),
        ):
            groups = [(name, r.objects, figure(r.recall)) for name, r in recalls.items()]
            print(text_table([title, "objects", "U-Recall"], groups))
