"""The jobs and namespaces whose writes do not get through, so that the others can go on."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from scheduler.protocol import WRITE_REFUSED, StopOrder
from scheduler.records.allocation import Allocation

JOBS_PER_NAMESPACE = 3
"""With this many jobs refused the same thing, it is taken to be refused in their namespace."""
_MOST_PUBLISHED, _MESSAGE_LENGTH = 300, 400
"""Annotations end at 256 KiB."""


class Operation(StrEnum):
    """What Muster must be able to do for a job."""

    READ = "read its PodGroup"
    RECORD = "update its PodGroup"
    START = "start its pods"
    STOP = "delete its pods"
    GROW = "store more slots on its PodGroup"


class Refusal(NamedTuple):
    """An operation that failed for a job, and what Kubernetes said."""

    job: str
    operation: Operation
    message: str


class Restrictions(NamedTuple):
    """How the core must treat a job."""

    may_start: bool = True
    may_stop: bool = True
    stuck: bool = False
    """Pods that have been ordered out cannot be deleted."""
    frozen: bool = False
    """Its record cannot follow its pods, so it is charged for those alone, and starts none."""
    only_slow: bool = False
    """Nothing has been refused yet, so the room that was cleared for it stays its own."""
    pending: Allocation | None = None
    """A write that has had no answer. It may still land, so its room is nobody else's."""


UNRESTRICTED = Restrictions()
_PUBLISHED = TypeAdapter(list[Refusal])


class Quarantine:
    """The leader keeps it, and the other replicas copy it from the Lease."""

    def __init__(self, on_change: Callable[[str], None]) -> None:
        """`on_change` is given the namespace."""
        self._on_change = on_change
        self.refusals: dict[str, dict[tuple[str, Operation], str]] = {}
        """By namespace, the oldest first."""
        self._unanswered: dict[str, dict[str, Allocation | None]] = {}
        self._loaded = ""

    def refuse(self, job: str, operation: Operation, message: str) -> None:
        refusals = self.refusals.setdefault(namespace := _namespace(job), {})
        known = (job, operation) in refusals
        refusals[job, operation] = message[:_MESSAGE_LENGTH]
        if not known:
            self._on_change(namespace)

    def lift(self, job: str, operation: Operation) -> None:
        refusals = self.refusals.get(namespace := _namespace(job), {})
        if refusals.pop((job, operation), None) is not None:
            if not refusals:
                del self.refusals[namespace]
            self._on_change(namespace)

    def await_answer(self, job: str, pending: Allocation | None) -> None:
        self._unanswered.setdefault(namespace := _namespace(job), {})[job] = pending
        self._on_change(namespace)

    def answered(self, job: str) -> None:
        unanswered = self._unanswered.get(namespace := _namespace(job), {})
        unanswered.pop(job, None)
        if not unanswered:
            self._unanswered.pop(namespace, None)
        self._on_change(namespace)

    def awaits_answer(self, job: str) -> bool:
        """Whether a write in the job's namespace is late."""
        return _namespace(job) in self._unanswered

    def refused(self, job: str) -> dict[Operation, str]:
        """What is refused to the job itself, or to its namespace."""
        refusals = self.refusals.get(_namespace(job))
        if not refusals:
            return {}
        found = {}
        for operation in Operation:
            if own := refusals.get((job, operation)):
                found[operation] = own
            elif operation not in (Operation.READ, Operation.GROW):
                others = list(islice(self._jobs_refused(refusals, operation), JOBS_PER_NAMESPACE))
                if len(others) == JOBS_PER_NAMESPACE:
                    found[operation] = refusals[others[0], operation]
        return found

    def restrictions(self, job: str, unreadable: bool = False) -> Restrictions:
        refused, unanswered = self.refused(job), self._unanswered.get(_namespace(job), {})
        if not (refused or unanswered or unreadable):
            return UNRESTRICTED
        frozen = unreadable or Operation.READ in refused or Operation.RECORD in refused
        stalled = refused.keys() & {Operation.START, Operation.GROW}
        return Restrictions(
            may_start=not (frozen or unanswered or stalled),
            may_stop=not (frozen or unanswered or Operation.STOP in refused),
            stuck=Operation.STOP in refused,
            frozen=frozen,
            only_slow=not (frozen or Operation.START in refused) and bool(unanswered),
            pending=unanswered.get(job),
        )

    def reason(self, job: str, *operations: Operation) -> StopOrder | None:
        """Why the job cannot do one of these, for its owner."""
        refused = self.refused(job)
        for operation in operations:
            if operation in refused:
                message = f"Kubernetes does not let Muster {operation}: {refused[operation]}"
                return StopOrder(reason=WRITE_REFUSED, message=message)
        if Operation.START in operations and self.awaits_answer(job):
            message = "Kubernetes is slow to answer a write in its namespace, as if for a webhook."
            return StopOrder(reason="WriteUnanswered", message=message)
        return None

    def dump(self) -> str:
        """Only as many of each kind as decide it for a namespace."""
        refusals = (
            Refusal(job, operation, each[job, operation])
            for operation in reversed(Operation)
            for each in self.refusals.values()
            for job in islice(
                self._jobs_refused(each, operation),
                None if operation is Operation.READ else JOBS_PER_NAMESPACE,
            )
        )
        self._loaded = _PUBLISHED.dump_json(list(islice(refusals, _MOST_PUBLISHED))).decode()
        return self._loaded

    def load(self, text: str) -> None:
        if text == self._loaded:
            return
        self._loaded, before, self.refusals = text, self.refusals, {}
        for namespace in before:
            self._on_change(namespace)
        with suppress(ValidationError):
            for refusal in _PUBLISHED.validate_json(text):
                self.refuse(*refusal)

    @staticmethod
    def _jobs_refused(
        refusals: dict[tuple[str, Operation], str], operation: Operation
    ) -> Iterator[str]:
        return (job for job, each in refusals if each is operation)


def _namespace(job: str) -> str:
    return job.partition("/")[0]
