"""The command line. Results go to stdout; progress and errors go to stderr."""

import os
import sys
from pathlib import Path

from owod.commands import catalog, inputs, models  # noqa: F401 (they add their commands)
from owod.commands.app import app
from schemas.errors import OwodError


@app.command
def demo(*, out: Path = Path("demo")) -> None:
    """Run the whole job on generated scenes, in a few minutes.

    Args:
        out: The folder for the scenes, the catalog and the run. Default: demo.
    """
    from owod.demo.run import run_demo

    run_demo(out)


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app()
        sys.stdout.flush()
    except BrokenPipeError:  # as in `owod sql ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OwodError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename or 'a file'}: {error.strerror or error}.")
