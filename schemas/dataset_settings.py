"""Settings that say how caption tables are read."""

from typing import Any

from pydantic import Field, field_validator

from schemas.settings import Settings


class CaptionColumns(Settings):
    image: str | None = Field(
        None, description="The column of image ids or file names. By default it is detected."
    )
    text: str | None = Field(
        None, description="The caption columns, separated by commas. By default they are detected."
    )

    @field_validator("text", mode="before")
    @classmethod
    def _join_names(cls, value: Any) -> Any:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value
