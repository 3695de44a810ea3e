"""Connecting Prefect to the user's server, or to an embedded one, quietly and with no telemetry."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from schemas.errors import OwodError, first_line

_QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
}


class OrchestratorError(OwodError):
    """Prefect's server cannot be reached or started."""


@contextmanager
def orchestrator() -> Iterator[Callable[[], None]]:
    """Yields a function to call before the first flow. The server starts up meanwhile."""
    if has_server():
        yield lambda: None
        return
    from prefect.settings import temporary_settings

    # A proxy would not reach this machine's loopback address.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if "127.0.0.1" not in direct and direct != "*":
        os.environ["no_proxy"] = f"{direct},127.0.0.1".lstrip(",")
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        server = stack.enter_context(_start_server(log))

        def connect() -> None:
            port = server.stdout.readline().strip() if server.stdout else ""
            if not port.isdigit():
                log.seek(0)
                cause = (log.read().strip().splitlines() or ["no reason given"])[-1]
                raise OrchestratorError(
                    f"Prefect's embedded server did not start: {cause}. "
                    "Run `prefect server start`, and set PREFECT_API_URL to it."
                )
            updates = {
                "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
                "PREFECT_LOGGING_TO_API_ENABLED": False,
            }
            stack.enter_context(temporary_settings(updates))
            stack.callback(_flush_events)

        yield connect


def has_server() -> bool:
    """Whether the user has named a server. One that cannot be reached is an error."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    from prefect.settings import get_current_settings

    if named := bool(get_current_settings().api.url):
        _check_reachable()
    return named


def require_server() -> None:
    if not has_server():
        raise OrchestratorError(
            "A deployment needs a Prefect server. Run `prefect server start`, and set "
            "PREFECT_API_URL to it."
        )


def _start_server(log: IO[str]) -> subprocess.Popen[str]:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")} | _QUIET
    return subprocess.Popen(
        [sys.executable, "-m", "pipelines.embedded_server"],
        cwd=Path(__file__).parents[1],  # the user's folder may have a `pipelines` of its own
        env=environment | {"PREFECT_UI_ENABLED": "false"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        text=True,
        # Ctrl+C must not reach it: Prefect would retry for minutes to report the interruption.
        start_new_session=True,
    )


def _flush_events() -> None:
    """Events still queued when the server stops would end in tracebacks."""
    from prefect.events.worker import EventsWorker

    EventsWorker.drain_all()


def _check_reachable() -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise OrchestratorError(
                f"Cannot reach the Prefect server that PREFECT_API_URL names: {first_line(error)}. "
                "Start it, or unset the variable to use the embedded one."
            )
