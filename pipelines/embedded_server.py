"""Prefect's server, run for one `prepare`: `python -m pipelines.embedded_server`.

It prints its port once it can be called. It ends when its standard input closes, so it cannot
outlive a parent that was killed.
"""

import os
import shutil
import socket
import sys
import tempfile
from threading import Thread


def main() -> None:
    home = tempfile.mkdtemp(prefix="owod-prefect-")

    def leave_with_parent() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        shutil.rmtree(home, ignore_errors=True)
        os._exit(0)

    Thread(target=leave_with_parent, daemon=True).start()
    # A database of its own: nothing is shared with the user's Prefect, or with another run.
    os.environ["PREFECT_HOME"] = home
    os.environ["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{home}/prefect.db"

    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=True, webserver_only=True, final=True)
    listener = socket.create_server(("127.0.0.1", 0))
    # Requests wait in the socket's queue while the database is set up.
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


if __name__ == "__main__":
    main()
