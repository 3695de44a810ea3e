"""The live audit page: loopback only, and corrections only from the page itself."""

import secrets
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from threading import Lock
from typing import Any, Literal

import uvicorn
from fastapi import FastAPI, Header, HTTPException, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from pydantic import BaseModel

from data_catalog.audit.page import ASSETS, AuditPage
from data_catalog.overrides import DEFAULT_FILE, Overrides, read_overrides, write_override
from schemas.errors import OwodError, SettingsError
from schemas.locations import locate

_HEADERS = {
    "Cache-Control": "no-store",  # photo 3 of another catalog may be served from this port next
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Correction(BaseModel):
    noun: str
    action: Literal["keep", "drop", "treat_as", "reset"]
    label: str | None = None


def serve(page: AuditPage, port: int, on_ready: Callable[[str], object]) -> None:
    """Runs until interrupted. Port 0 takes any free one."""
    app = _build_app(page)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise SettingsError(
            f"Cannot listen on port {port}: {error}. Choose another --port."
        ) from None
    on_ready(f"http://127.0.0.1:{listener.getsockname()[1]}/")
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def _build_app(page: AuditPage) -> FastAPI:
    catalog, secret, writing = page.catalog, secrets.token_urlsafe(), Lock()
    file = locate(catalog.snapshot.settings.get("overrides", catalog.store.root / DEFAULT_FILE))
    nouns = set(catalog.table("vocabulary")["noun"].to_pylist())
    labels = {entry.label for entry in catalog.split.classes}

    def rules() -> list[dict[str, Any]]:
        saved = read_overrides(file, catalog.split) if file.exists() else Overrides()
        return [
            *({"noun": noun, "action": "keep"} for noun in saved.keep),
            *({"noun": noun, "action": "drop"} for noun in saved.drop),
            *({"noun": n, "action": "treat_as", "label": c} for n, c in saved.treat_as.items()),
        ]

    rules()  # a broken file stops the command, not the first page view
    app = FastAPI(openapi_url=None)
    # A site that points its own name at 127.0.0.1 would otherwise count as this origin.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(OwodError)
    @app.exception_handler(OSError)
    def explain(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, 409)

    @app.get("/")
    def index() -> Response:
        editing = {"token": secret, "file": str(file), "command": catalog.prepare_command()}
        return HTMLResponse(page.html({**editing, "rules": rules()}))

    @app.get("/photos/{number:int}.jpg")
    def photo(number: int) -> Response:
        content = page.thumbnail(number)
        return Response(content, 200 if content else 404, media_type="image/jpeg")

    @app.get("/{name}")
    def asset(name: str) -> Response:
        return (
            FileResponse(Path(__file__).with_name(name)) if name in ASSETS else Response(None, 404)
        )

    @app.post("/overrides")
    def correct(
        correction: Correction, token: str = Header("", alias="X-Audit-Token")
    ) -> list[dict]:
        if not secrets.compare_digest(token.encode(), secret.encode()):
            raise HTTPException(403, "This page is from an earlier `owod audit`. Reload it.")
        if correction.noun not in nouns or (
            correction.action == "treat_as" and correction.label not in labels
        ):
            raise HTTPException(422, "The catalog has no such noun or class.")
        with writing:
            rules()  # never write into a file that someone has broken meanwhile
            write_override(file, correction.noun, correction.action, correction.label)
            return rules()

    return app
