"""Why a node cannot take a pod, in words that follow the node's name or a number of nodes."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from muster.models.reports import NodeCause

_NAMES_SHOWN = 5


class Objection(NamedTuple):
    """One cause, such as `is cordoned`, in the singular and in the plural."""

    singular: str
    plural: str
    resource: str | None = None
    """Set if the cause is that the node has too little of this."""
    failed: bool = False
    """A filter gave no answer, so the node is ruled out only until it is asked again."""


@lru_cache(maxsize=1024)
def is_(rest: str) -> Objection:
    return Objection(f"is {rest}", f"are {rest}")


@lru_cache(maxsize=1024)
def has(rest: str) -> Objection:
    return Objection(f"has {rest}", f"have {rest}")


@lru_cache(maxsize=1024)
def does(rest: str) -> Objection:
    return Objection(f"does {rest}", f"do {rest}")


def insufficient(resource: str) -> Objection:
    return has(f"insufficient {resource}")._replace(resource=resource)


def unchecked(plugin: str) -> Objection:
    words = f"could not be checked, as plugin {plugin} failed"
    return Objection(words, words, failed=True)


def as_objection(answer: Objection | str) -> Objection:
    """A filter's answer. A plugin gives plain words, whose plural follows from their verb."""
    if isinstance(answer, Objection):
        return answer
    verb, _, rest = answer.partition(" ")
    build = {"is": is_, "has": has, "does": does}.get(verb)
    return build(rest) if build else Objection(answer, answer)


def node_causes(nodes_by_cause: Mapping[Objection, list[str]]) -> list[NodeCause]:
    """For a report: failed filters, then the commonest cause first."""
    ranked = sorted(
        nodes_by_cause.items(),
        key=lambda item: (not item[0].failed, -len(item[1]), item[0].singular),
    )
    return [
        NodeCause(
            cause=cause.singular, plural=cause.plural, count=len(nodes), nodes=nodes[:_NAMES_SHOWN]
        )
        for cause, nodes in ranked
    ]
