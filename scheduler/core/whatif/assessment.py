"""Advice before it is worded for the one who asked."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from muster.models.advice import Advice, Estimate, PlacedPods, Verdict, Victim
from muster.models.reasons import JobRef, Reader, Text, namespaces_in, word
from muster.models.reports import NodeCause


class StartEstimate(NamedTuple):
    """When a job starts, if that is known, and what the answer rests on."""

    message: Text
    time: datetime | None = None


@dataclass
class Assessment:
    """The fields of an `Advice`. Its texts and victims may still name any namespace's jobs."""

    schedulable: bool
    verdict: Verdict
    reason: str
    message: Text
    nodes: list[str] = field(default_factory=list)
    bad_nodes: dict[str, str] = field(default_factory=dict)
    causes: list[NodeCause] = field(default_factory=list)
    notes: list[Text] = field(default_factory=list)
    placement: list[PlacedPods] = field(default_factory=list)
    preempts: list[Victim] = field(default_factory=list)
    size: int | None = None
    largest_size: int | None = None
    queue: str | None = None
    position: int | None = None
    estimated_start: StartEstimate | None = None
    warnings: list[str] = field(default_factory=list)

    def namespaces(self) -> set[str]:
        """Those whose jobs or queues it names."""
        start = self.estimated_start
        victims = [JobRef(victim.job) for victim in self.preempts]
        return namespaces_in([self.message, self.notes, start and start.message, victims])

    def worded(self, reader: Reader) -> Advice:
        start = self.estimated_start
        texts = {
            "message": word(self.message, reader),
            "notes": [word(note, reader) for note in self.notes],
            "estimated_start": start
            and Estimate(time=start.time, message=word(start.message, reader)),
            "preempts": [
                victim.model_copy(update={"job": word(JobRef(victim.job), reader)})
                for victim in self.preempts
            ],
        }
        return Advice(**vars(self) | texts)
