"""Keeps the names of other namespaces' jobs and pods out of the text that a caller is shown.

Muster's messages name whatever may belong to another namespace as `namespace/name`.
"""

import re
from collections.abc import Callable, Iterable

from orchestrator.api.access import JOBS, Caller
from scheduler.kube import kinds
from scheduler.live.view import ClusterView

HIDDEN = "a job in another namespace"

_VICTIMS_NOTE = "Made way for "
_KEY = re.compile(
    rf"(?:(?P<lead>{_VICTIMS_NOTE}|\b(?:[Jj]ob|[Pp]od|[Qq]ueue) )|(?<![\w./:@-]))"
    r"(?P<namespace>[a-z0-9][-a-z0-9]{0,62})/[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?(?![\w/=-])"
)

Redact = Callable[[str], str]


async def redactor(caller: Caller, view: ClusterView, texts: Iterable[str]) -> Redact:
    """A function that makes any of `texts` fit for the caller. It hides what it was not shown."""
    keys = (key for text in texts if "/" in text for key in _KEY.finditer(text))
    named = {key["namespace"] for key in keys if _is_key(key, view)}
    readable = await caller.permitted("get", JOBS, named)
    return lambda text: redact(text, view, readable)


def redact(text: str, view: ClusterView, readable: Iterable[str]) -> str:
    """The text for someone who may read only those namespaces."""
    shown = set(readable)

    def replacement(key: re.Match[str]) -> str:
        if key["namespace"] in shown or not _is_key(key, view):
            return key[0]
        lead = key["lead"]
        if lead in (None, _VICTIMS_NOTE):
            return f"{lead or ''}{HIDDEN}"
        return f"{'A' if lead[0].isupper() else 'a'} {lead.lower()}in another namespace"

    return _KEY.sub(replacement, text)


def _is_key(key: re.Match[str], view: ClusterView) -> bool:
    """`library/busybox` is not a job. A victim's note is stored, and may outlive a namespace."""
    return key["lead"] == _VICTIMS_NOTE or f"/{key['namespace']}" in view.objects[kinds.NAMESPACE]
