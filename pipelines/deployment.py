"""`owod serve`: `prepare` as a Prefect deployment, to be scheduled and watched."""

import textwrap

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.types.entrypoint import EntrypointType

from pipelines.prepare import prepare
from schemas.errors import SettingsError, first_line
from schemas.prepare_settings import PrepareSettings


@flow(name="owod-regenerate", persist_result=False)
def regenerate(config: str) -> None:
    """Bring a catalog up to date with its datasets. Each run reads `config` afresh."""
    summary = prepare(PrepareSettings.load("prepare", config, {})).describe()
    # Indented, it is a code block, so that no caption's words are taken for markup.
    create_markdown_artifact(textwrap.indent(summary, "    "), key="owod-summary")


def serve(config: str, name: str, cron: str | None) -> None:
    """Runs until interrupted, one run at a time."""
    try:
        regenerate.serve(
            name,
            cron=cron,
            parameters={"config": config},
            limit=1,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except ValueError as error:
        cause = first_line(error.errors()[0]["msg"] if hasattr(error, "errors") else error)
        raise SettingsError(
            f"Cannot serve: {cause.rstrip('.')}. Check --cron and --name."
        ) from None
