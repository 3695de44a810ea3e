"""Task splits: which classes each task adds."""

from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from schemas.class_names import UNKNOWN, class_key, plain_words
from schemas.errors import SplitError, examples
from schemas.locations import locate
from schemas.text_files import read_toml

_FORM = 'Write it as tasks = [["cat", "dog"], ["zebra"]].'


class SplitClass(NamedTuple):
    task: int
    label: str
    words: str


class Split(NamedTuple):
    name: str
    classes: tuple[SplitClass, ...]

    @property
    def tasks(self) -> range:
        return range(1, self.classes[-1].task + 1)

    def known(self, task: int) -> tuple[SplitClass, ...]:
        """The classes of this task and of the earlier ones."""
        if task not in self.tasks:
            raise SplitError(
                f"Split {self.name} has no task {task}. Choose from 1 to {self.tasks[-1]}."
            )
        return tuple(entry for entry in self.classes if entry.task <= task)


@cache
def built_in_splits() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("splits.toml"))


def load_split(name: str) -> Split:
    """`name` is a built-in split or a TOML file."""
    if name.lower() in built_in_splits():
        return _parse(name.lower(), built_in_splits()[name.lower()], name)
    path = locate(name)
    if not path.is_file():
        raise SplitError(
            f"There is no split {name!r}. "
            f"Give a TOML file, or one of: {', '.join(built_in_splits())}."
        )
    return _parse(path.name, read_toml(path), name)


def _parse(name: str, document: dict[str, Any], source: str) -> Split:
    tasks, words = document.get("tasks"), document.get("words", {})
    if extra := document.keys() - {"tasks", "words"}:
        raise SplitError(f"{source}: unknown key {examples(sorted(extra))}. {_FORM}")
    if not (isinstance(tasks, list) and tasks and all(_is_names(task) for task in tasks)):
        raise SplitError(f"{source}: `tasks` must be non-empty lists of class names. {_FORM}")
    numbered = [(n, label.strip()) for n, task in enumerate(tasks, 1) for label in task]
    counts = Counter(label for _, label in numbered)
    if repeated := [label for label, count in counts.items() if count > 1]:
        raise SplitError(f"{source} lists {examples(repeated)} twice. Give each class one task.")
    if any(class_key(label) == UNKNOWN for label in counts):
        raise SplitError(f"{source}: {UNKNOWN!r} cannot be a known class. Take it out.")
    if not isinstance(words, dict) or words.keys() - counts.keys() or (
        words and not _is_names(list(words.values()))
    ):  # fmt: skip
        raise SplitError(f"{source}: [words] must map classes listed in `tasks` to text.")
    classes = (SplitClass(n, label, words.get(label, plain_words(label))) for n, label in numbered)
    return Split(name, tuple(classes))


def _is_names(value: object) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(name, str) and name.strip() for name in value)
