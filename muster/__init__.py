"""What callers import: job models, manifest readers and the client."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from muster.client import AsyncClient, Client, WaitTimeout
    from muster.errors import InvalidJob, JobConflict, JobNotFound, MusterError, Unavailable
    from muster.models.job import Job, Task
    from muster.models.status import JobStatus, Phase
    from muster.models.wire import BadRequest, Forbidden, TooLarge, TooManyRequests, Unauthorized

__all__ = [
    "AsyncClient",
    "BadRequest",
    "Client",
    "Forbidden",
    "InvalidJob",
    "Job",
    "JobConflict",
    "JobNotFound",
    "JobStatus",
    "MusterError",
    "Phase",
    "Task",
    "TooLarge",
    "TooManyRequests",
    "Unauthorized",
    "Unavailable",
    "WaitTimeout",
]

# Lightest first, so that workflow code can name a model without loading an HTTP library.
_MODULES = ("errors", "models.status", "models.job", "models.wire", "client")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
