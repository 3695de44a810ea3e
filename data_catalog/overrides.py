"""An auditor's corrections to noun decisions, kept in a TOML file.

keep = ["kite"]
drop = ["shadow"]

[treat_as]
desk = "dining table"
"""

from collections import Counter
from dataclasses import dataclass, field

import tomlkit

from data_catalog.files import write_bytes
from schemas.class_names import LabelFinder
from schemas.errors import DatasetError, examples
from schemas.locations import Location
from schemas.splits import Split
from schemas.text_files import read_text, read_toml

DEFAULT_FILE = "overrides.toml"
_FORM = 'Write it as keep = ["kite"], drop = ["shadow"] and a [treat_as] table of noun = "class".'


@dataclass(frozen=True)
class Overrides:
    keep: frozenset[str] = frozenset()
    drop: frozenset[str] = frozenset()
    treat_as: dict[str, str] = field(default_factory=dict)

    @property
    def nouns(self) -> frozenset[str]:
        return self.keep | self.drop | frozenset(self.treat_as)


def read_overrides(path: Location, split: Split) -> Overrides:
    document = read_toml(path)
    keep, drop, classes = (
        document.pop(key, empty) for key, empty in (("keep", []), ("drop", []), ("treat_as", {}))
    )
    shaped = isinstance(keep, list) and isinstance(drop, list) and isinstance(classes, dict)
    if (
        document
        or not shaped
        or not all(isinstance(w, str) for w in (*keep, *drop, *classes.values()))
    ):
        raise DatasetError(f"{path} is not an overrides file. {_FORM}")
    find, treat_as = LabelFinder(entry.label for entry in split.classes), {}
    for noun, name in classes.items():
        label = find(name)
        if label is None:
            raise DatasetError(
                f"{path}: {noun!r} is treated as {name!r}, which is no class of split "
                f"{split.name}. Correct or remove that line."
            )
        treat_as[_plain(noun)] = label
    overrides = Overrides(frozenset(map(_plain, keep)), frozenset(map(_plain, drop)), treat_as)
    counts = Counter([*overrides.keep, *overrides.drop, *treat_as])
    if twice := sorted(noun for noun, count in counts.items() if count > 1):
        raise DatasetError(f"{path} has two rules for {examples(twice)}. Keep one.")
    return overrides


def write_override(path: Location, noun: str, action: str, label: str | None = None) -> None:
    """Replace the noun's rule with `keep`, `drop`, `treat_as` or `reset`. Comments survive."""
    document = tomlkit.parse(read_text(path) if path.exists() else "")
    for key in ("keep", "drop", "treat_as"):
        rules = document.get(key, [])
        for written in [written for written in rules if _plain(written) == noun]:
            rules.pop(written) if key == "treat_as" else rules.remove(written)
    if action == "treat_as":
        document.setdefault(action, tomlkit.table())[noun] = label
    elif action != "reset":
        document.setdefault(action, tomlkit.array().multiline(True)).append(noun)
    write_bytes(path, tomlkit.dumps(document).encode())


def _plain(noun: str) -> str:
    return " ".join(noun.lower().replace("-", " ").split())
