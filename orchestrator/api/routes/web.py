"""Serves the web page. Its files take no token; everything that it shows comes from the API."""

import hashlib
from importlib.resources import files
from pathlib import PurePath
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Request, Response

from muster.values.base import Json
from orchestrator.api.context import TheCaller, TheService

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILES = {
    file.name: file.read_bytes()
    for file in (files("orchestrator") / "web").iterdir()
    if PurePath(file.name).suffix in _TYPES
}
_HEADERS = {
    # With no Trusted Types policy allowed, the browser refuses to parse any string as HTML.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page(request: Request) -> Response:
    return await page_file("index.html", request)


@router.get("/web/session")
async def session(caller: TheCaller, service: TheService) -> Json:
    """For the page alone, and no part of the public API."""
    settings, temporal = service.settings, None
    if settings.temporal_ui_url:
        namespace = quote(settings.temporal_namespace, safe="")
        temporal = f"{settings.temporal_ui_url.rstrip('/')}/namespaces/{namespace}/workflows"
    return {"user": caller.name, "workflows": temporal, "led": bool(service.election.leader)}


@router.get("/web/{name}")
async def page_file(name: str, request: Request) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    headers = {**_HEADERS, "ETag": f'"{hashlib.sha256(_FILES[name]).hexdigest()[:32]}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(_FILES[name], headers=headers, media_type=_TYPES[PurePath(name).suffix])
