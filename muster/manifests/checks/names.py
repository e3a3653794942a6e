"""Kubernetes' rules for names and labels."""

import hashlib
import re
from collections.abc import Mapping

from muster.manifests.parsing.problems import FieldError, join

MAX_NAME = 63
_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAME = re.compile(_LABEL)
_DOTTED_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_VALUE = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def is_name(text: str) -> bool:
    return len(text) <= MAX_NAME and _NAME.fullmatch(text) is not None


def is_label_value(text: str) -> bool:
    return not text or _VALUE.fullmatch(text) is not None


def legal_name(text: str) -> str:
    """`text` if it is a legal name. Otherwise a likeness of it, kept distinct by its hash."""
    if is_name(text):
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    return f"{_likeness(text, 31)}-{digest}"


def _likeness(text: str, length: int) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:length].rstrip("-") or "job"


def check_name(text: str, path: str) -> None:
    if not is_name(text):
        raise FieldError(
            path,
            f"{text[:80]!r} is not a legal name: use up to {MAX_NAME} lower-case letters, digits "
            f"and inner hyphens, such as {_likeness(text, MAX_NAME)!r}",
        )


def check_reference(text: str, path: str) -> None:
    """The name of a queue, node or other object, which may have dots."""
    if len(text) > 253 or not _DOTTED_NAME.fullmatch(text):
        check_name(text, path)


def check_key(key: str, path: str) -> None:
    prefix, slash, name = key.rpartition("/")
    legal_prefix = not slash or (len(prefix) <= 253 and _DOTTED_NAME.fullmatch(prefix))
    if not legal_prefix or not _VALUE.fullmatch(name):
        raise FieldError(path, f"{key[:80]!r} is not a legal key, such as example.com/team")


def check_labels(labels: Mapping[str, str] | None, path: str) -> None:
    for key, value in (labels or {}).items():
        check_key(key, path)
        if not is_label_value(value):
            raise FieldError(
                join(path, key),
                f"{value[:80]!r} is not a legal label: use up to 63 letters, digits, -, _ and .",
            )
