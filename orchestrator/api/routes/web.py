"""Serves the web page. Its files take no token; everything that it shows comes from the API."""

import hashlib
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePath
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Path, Request, Response

from muster.values.base import Json
from orchestrator.api.access import JOBS, NODES, QUEUES
from orchestrator.api.context import NAME_PATTERN, TheCaller, TheService

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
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


def _read(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _read(entry, f"{prefix}{entry.name}/")
        elif PurePath(entry.name).suffix in _TYPES:
            yield prefix + entry.name, entry.read_bytes()


_FILES = dict(_read(files("orchestrator") / "web"))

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
    namespaces = (job.namespace for job in service.jobs.list())
    return {
        "user": caller.name,
        "workflows": temporal,
        "led": bool(service.election.leader),
        "namespaces": sorted(await caller.permitted("list", JOBS, namespaces)),
        "allQueues": await caller.may("list", QUEUES),
        "nodes": await caller.may("list", NODES),
    }


@router.get("/web/rights/{namespace}")
async def rights(
    namespace: Annotated[str, Path(pattern=NAME_PATTERN)], caller: TheCaller
) -> list[str]:
    """What the caller may do to the namespace's jobs, so that the page offers no more."""
    verbs = ("create", "update", "delete")
    return [verb for verb in verbs if await caller.may(verb, JOBS, namespace)]


@router.get("/web/{name:path}")
async def page_file(name: str, request: Request) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    headers = {**_HEADERS, "ETag": f'"{hashlib.sha256(_FILES[name]).hexdigest()[:32]}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(_FILES[name], headers=headers, media_type=_TYPES[PurePath(name).suffix])
