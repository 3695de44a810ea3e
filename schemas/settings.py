"""The base of all settings, and how a TOML file, flags and `--set` merge into them."""

import tomllib
from collections.abc import Container, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
)

from schemas.errors import SettingsError
from schemas.locations import Location, S3Path, is_remote, locate
from schemas.text_files import read_toml


def _located(value: object) -> Location:
    if not isinstance(value, str | PathLike | S3Path):
        raise ValueError("it must be a path or an s3:// address")
    return locate(value)


def _local(path: Path) -> Path:
    if is_remote(path):
        raise ValueError("it must be a local path")
    return path


Place = Annotated[Location, PlainValidator(_located), PlainSerializer(str)]
LocalPath = Annotated[Path, AfterValidator(_local)]
Device = Annotated[
    str,
    Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="`auto`, `cpu`, `cuda` or `cuda:N`."),
]
# A built-in name or a path; from Python, a path may come as a `Path`.
NameOrPath = Annotated[
    str, BeforeValidator(lambda v: str(locate(v)) if isinstance(v, Path) or is_remote(v) else v)
]
Precision = Annotated[
    Literal["auto", "fp32", "bf16"],
    Field(description="`auto` is bf16 where the hardware has it natively, else fp32."),
]

_SECTIONS = {"prepare", "train", "evaluate", "predict"}


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def load(
        cls, section: str, config: str | PathLike[str] | None, given: Mapping[str, Any]
    ) -> Self:
        """`given` values that are not None win over `config`'s table `section`."""
        stored = _read_section(locate(config), section, cls.model_fields) if config else {}
        values = merge(stored, {key: value for key, value in given.items() if value is not None})
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = "; ".join(_describe(problem) for problem in error.errors())
            where = f" (with {config})" if config else ""
            raise SettingsError(
                f"Bad {section} settings{where}: {problems}. See `owod {section} --help`."
            ) from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`["model.width=64"]` -> `{"model": {"width": "64"}}`. Lists are written as in TOML."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set {assignment}: write it as KEY=VALUE.")
        try:
            value: Any = tomllib.loads(f"v = {text}")["v"] if text.startswith("[") else text
        except tomllib.TOMLDecodeError:
            raise SettingsError(f'--set {assignment}: write a list as ["a", "b"].') from None
        for part in reversed(key.strip().split(".")):
            value = {part: value}
        values = merge(values, value)
    return values


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


def dotted(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings, flat, under the names that `--set` takes."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping)
        flat |= {f"{key}.{k}": v for k, v in dotted(value).items()} if nested else {key: value}
    return flat


def _read_section(path: Location, section: str, keys: Container[str]) -> dict[str, Any]:
    document = read_toml(path)
    catalog = document.pop("catalog", None)
    shared = {"catalog": catalog} if catalog and "catalog" in keys else {}
    for key, value in document.items():
        if key not in _SECTIONS or not isinstance(value, dict):
            raise SettingsError(
                f"{path}: unknown top-level key {key!r}. "
                "Use `catalog` and the tables [prepare], [train], [evaluate] and [predict]."
            )
    return merge(shared, document.get(section, {}))


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        return f"there is no setting {key!r}"
    if problem["type"] == "missing":
        return f"{key} is required"
    message = str(problem["msg"]).removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
