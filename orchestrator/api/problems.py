"""Gives every failure the same body, and a status code that says whose fault it is."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from muster.errors import MusterError
from muster.models.wire import STATUS_CODES, BadRequest, Problem, TooManyRequests, published_kind

DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "The request was refused."},
    "5XX": {"model": Problem, "description": "With 503, trying again may work."},
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_CAUSES_SHOWN = 10


def install(app: FastAPI) -> None:
    for kind in (MusterError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _handle)


def problem_response(error: MusterError) -> Response:
    if (kind := published_kind(error)) not in STATUS_CODES:
        return _response(500, "InternalError", str(error))
    response = _response(STATUS_CODES[kind], kind.__name__, str(error))
    if isinstance(error, TooManyRequests):
        response.headers["Retry-After"] = str(error.retry_after)
    return response


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, MusterError):
        return problem_response(error)
    if isinstance(error, RequestValidationError):
        causes = map(_cause, error.errors()[:_CAUSES_SHOWN])
        return problem_response(BadRequest("; ".join(causes)))
    if isinstance(error, ClientDisconnect):
        return problem_response(BadRequest("the connection closed during the request"))
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.url.path}: {error.detail}"
        name = "NoSuchRoute" if error.status_code in (404, 405) else BadRequest.__name__
        response = _response(error.status_code, name, message)
        response.headers.update(error.headers or {})
        return response
    # Starlette raises it again after this answer, and uvicorn logs the traceback.
    return _response(500, "InternalError", "Muster failed on this request; its log has the cause")


def _cause(problem: dict[str, Any]) -> str:
    if problem["type"] == "json_invalid":
        return f"the body is not JSON: {problem['ctx']['error']}"
    field = ".".join(map(str, problem["loc"][1:])) or problem["loc"][0]
    if problem["type"] == "string_pattern_mismatch":
        return f"{field}: {problem['input'][:80]!r} is not a Kubernetes name"
    return f"{field}: {problem['msg'].removeprefix('Value error, ')}"


def _response(code: int, name: str, message: str) -> Response:
    text = message.encode(errors="backslashreplace").decode()  # It may quote half a surrogate pair.
    return JSONResponse(Problem(error=name, message=text).to_json(), code, _HEADERS.get(code))
