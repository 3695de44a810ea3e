"""What the commands share."""

from importlib.metadata import version
from typing import Annotated, Any

from cyclopts import App, Parameter

app = App(
    name="owod",
    help="Open-world object detection from cached captions, nouns and embeddings.",
    version=lambda: version("owod"),
    default_parameter=Parameter(negative=(), show_default=False),
)

Assignments = Annotated[list[str] | None, Parameter(name="--set")]
JsonFlag = Annotated[bool, Parameter(name="--json")]


def given_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """A command's flags, with `--set` laid over them."""
    from schemas.settings import merge, parse_assignments

    flags = dict(flags)
    assignments = parse_assignments(flags.pop("assignments", None) or [])
    return merge(flags, assignments)
