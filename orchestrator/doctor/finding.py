"""What one check found."""

from collections.abc import Sequence
from enum import StrEnum

from muster.values.base import Model


class Status(StrEnum):
    """How a check came out."""

    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


class Finding(Model):
    """The outcome of one check, and how to fix what it found."""

    check: str
    status: Status
    message: str
    fix: str | None = None

    @classmethod
    def ok(cls, check: str, message: str) -> "Finding":
        return cls(check=check, status=Status.OK, message=message)

    @classmethod
    def warning(cls, check: str, message: str, fix: str) -> "Finding":
        return cls(check=check, status=Status.WARNING, message=message, fix=fix)

    @classmethod
    def failed(cls, check: str, message: str, fix: str) -> "Finding":
        return cls(check=check, status=Status.FAILED, message=message, fix=fix)


def some(names: Sequence[str], shown: int = 8) -> str:
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest
