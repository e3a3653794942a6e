"""Reasons as data, and the one function that words them for a reader.

A reason is a CamelCase code and a `Phrase`, whose fields stay values until it is shown:

    Explanation("HeldForOthers", Phrase("Its room is held for {job}.", job=JobRef(key)))

Put a job in a `JobRef`, a queue in a `QueueRef` and a time that changes with the clock in a
`TimeSpan`. `word` then hides whatever belongs to a namespace that the reader may not see.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import LiteralString, NamedTuple

from muster.values.duration import format_duration

HIDDEN_JOB = "a job in another namespace"
HIDDEN_QUEUE = "a queue in another namespace"


@dataclass(frozen=True, slots=True)
class JobRef:
    """A job, worded as its key: `namespace/name`."""

    key: str


@dataclass(frozen=True, slots=True)
class QueueRef:
    """A queue, worded as `queue name`. A namespaced one's key is `namespace/name`."""

    key: str
    capital: bool = False
    """Set where it opens a sentence."""


@dataclass(frozen=True, slots=True)
class TimeSpan:
    """The seconds from now until some moment, or since it."""

    seconds: float


@dataclass(init=False, slots=True)
class Phrase:
    """A template and its fields. A field may be another phrase, or a list, worded `a, b`.

    Names that users chose go in fields, never in the template, where braces have a meaning.
    """

    template: str
    fields: dict[str, object]

    def __init__(self, template: LiteralString, /, **fields: object) -> None:
        self.template, self.fields = template, fields


Text = Phrase | str
"""A plain string is shown to every reader as it is."""


@dataclass(slots=True)
class Explanation:
    """Why a job waits, or that it does not."""

    reason: str
    """A code such as `InsufficientResources`."""
    message: Text
    queue: str | None = None
    position: int | None = None
    """Its place in the queue, from 1."""
    reserved_start: float | None = None
    """The start that it has reserved, in seconds since the epoch."""


class Reader(NamedTuple):
    """Whom a text is worded for."""

    may_see: Callable[[str], bool]
    """Whether they may know the names of a namespace's jobs and queues."""
    clock: bool = True
    """If false, time spans are left out, so that the words change only with the facts."""

    @classmethod
    def of(cls, *namespaces: str) -> "Reader":
        return cls(frozenset(namespaces).__contains__)


OPERATOR = Reader(lambda _: True)
"""Sees every name, as in the leader's log and in the simulator."""


def word(text: object, reader: Reader) -> str:
    """A text, or one field of it, as the reader may see it."""
    match text:
        case Phrase():
            fields = {name: word(value, reader) for name, value in text.fields.items()}
            return text.template.format_map(fields)
        case JobRef(key):
            return key if _is_visible(key, reader) else HIDDEN_JOB
        case QueueRef(key, capital):
            words = f"queue {key}" if _is_visible(key, reader) else HIDDEN_QUEUE
            return capitalized(words) if capital else words
        case TimeSpan(seconds):
            return format_duration(math.ceil(max(0, seconds))) if reader.clock else ""
        case list():
            return ", ".join(word(item, reader) for item in text)
        case _:
            return str(text)


def namespaces_in(texts: Iterable[object]) -> set[str]:
    """The namespaces that the texts refer to, on which a reader's rights must be checked."""
    found: set[str] = set()
    for text in texts:
        match text:
            case Phrase():
                found |= namespaces_in(text.fields.values())
            case list():
                found |= namespaces_in(text)
            case JobRef(key) | QueueRef(key) if "/" in key:
                found.add(key.partition("/")[0])
    return found


def _is_visible(key: str, reader: Reader) -> bool:
    namespace, slash, _ = key.partition("/")
    return not slash or reader.may_see(namespace)


def sentences(first: Text, *rest: Text | None) -> Text:
    """The texts that are there, one after another."""
    for text in filter(None, rest):
        first = Phrase("{first} {next}", first=first, next=text)
    return first


def capitalized(words: str) -> str:
    return words[:1].upper() + words[1:]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
