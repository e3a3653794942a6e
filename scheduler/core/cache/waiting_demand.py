"""The sum of what waiting jobs could use, kept up so that no pass has to go through them all."""

from collections.abc import Callable, Collection

from scheduler.core.cache.pending import EquivalenceClass
from scheduler.core.jobs import Footprint
from scheduler.core.model.resources import Amounts, plus


class WaitingDemand:
    """Sums the demand of the classes that no cap or quota limits, and lists the others."""

    def __init__(self) -> None:
        self.sums: dict[tuple[str, Footprint], Amounts] = {}
        """By queue and by where the jobs can run. Valid after `update`."""
        self._counted: dict[EquivalenceClass, tuple[Footprint, Amounts, int]] = {}
        self._limited: dict[EquivalenceClass, None] = {}
        self._changed: dict[EquivalenceClass, None] = {}
        self._version: int | None = None

    def note(self, job_class: EquivalenceClass) -> None:
        """A job has joined or left the class."""
        self._changed[job_class] = None
        if not job_class.jobs:
            del self._changed[job_class]
            self._limited.pop(job_class, None)
            if counted := self._counted.pop(job_class, None):
                self._add(job_class, counted[0], counted[1], -counted[2])

    def forget(self) -> None:
        """What the jobs of any class could use may have changed."""
        self._version = None

    def update(
        self, version: int, demand_of: Callable[[EquivalenceClass], Amounts | None]
    ) -> Collection[EquivalenceClass]:
        """Returns the classes for which `demand_of` gives no amounts for each job."""
        if version != self._version:
            self._changed = dict.fromkeys((*self._counted, *self._limited, *self._changed))
            self.sums, self._counted, self._limited, self._version = {}, {}, {}, version
        for job_class in self._changed:
            if counted := self._counted.get(job_class):
                footprint, amounts, before = counted
            elif job_class in self._limited or (each := demand_of(job_class)) is None:
                self._limited[job_class] = None
                continue
            else:
                footprint, amounts, before = job_class.jobs[0].footprint, each, 0
            self._counted[job_class] = footprint, amounts, len(job_class.jobs)
            self._add(job_class, footprint, amounts, len(job_class.jobs) - before)
        self._changed = {}
        return self._limited

    def _add(
        self, job_class: EquivalenceClass, footprint: Footprint, amounts: Amounts, jobs: int
    ) -> None:
        key = job_class.filing.queue, footprint
        if balance := plus(self.sums.pop(key, {}), amounts, jobs):
            self.sums[key] = balance
