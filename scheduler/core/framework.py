"""What an action is given, and what it must provide."""

import math
from dataclasses import replace
from typing import Any, Protocol

from scheduler.core.backfill.reserved_starts import ReservedStarts
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.context.context import SchedulingContext
from scheduler.core.context.job_iterator import Turn
from scheduler.core.jobs import Entry
from scheduler.core.model.plan import Eviction, Grant, Hold, Members, Plan


class Cycle(SchedulingContext):
    """One pass as an action sees it: the cluster now, and the means to grant, hold and evict."""

    def __init__(self, cache: SchedulerCache, now: float) -> None:
        super().__init__(cache, now)
        self.plan = Plan()
        self.reserved_starts = ReservedStarts(self)
        self.grants: dict[str, int] = {}
        """The index in the plan of each job's grant."""
        self.borrowers: list[str] = []
        """Elastic jobs that stopped at their queue's share, to be offered what nobody takes."""
        self.unprotected_at = math.inf
        """When a protection next ends, among the jobs that searches for victims have met."""
        self.searched_in_vain = 0
        """How many candidates the failed searches for victims have gone through."""

    def grant(self, job: Entry, members: Members) -> None:
        """Give the job these slots. The room must be free in every state of `present`."""
        standing, reserved = job.standing, self.reserved_starts
        if self._settled is not None or reserved.made:
            charge = self.cache.charge_of(job, members, job.nodes)
            reserved.note(reserved.outlasted_by(job, reserved.made), charge)
            if self._settled is not None:
                self._settled.charge(charge)
        started_at = standing.started_at if standing.members else self.now
        grown = {**standing.members, **members}
        # In a simulation, a slot may still have the size of an earlier pod.
        resized = {slot: size for slot, size in standing.resized.items() if slot not in members}
        self._update(
            job, members=grown, resized=resized, hold={}, hold_since=None, started_at=started_at
        )
        decisions = self.plan.decisions
        index = self.grants.setdefault(job.key, len(decisions))
        earlier = decisions[index].members if index < len(decisions) else {}
        decisions[index : index + 1] = [Grant(job.key, {**earlier, **members})]

    def hold(self, job: Entry, members: Members, evictions: tuple[Eviction, ...] = ()) -> None:
        """Keep these slots for the job and order the evictions; with none, drop its hold."""
        self.plan.decisions.append(Hold(job.key, members, evictions))
        for eviction in evictions:
            victim = self.cache.jobs[eviction.job]
            staying = dict(victim.standing.members)
            going = {slot: staying.pop(slot) for slot in eviction.slots}
            leaving = {**victim.standing.leaving, **going}
            self._update(victim, members=staying, leaving=leaving, leaving_since=self.now)
        job = self._update(job, hold=members, hold_since=self.now if members else None)
        self.holds.pop(job.key, None)
        if members:
            self.holds[job.key] = self.cache.charge_of(job, members, job.nodes)
        self._settled = None
        self.reserved_starts.reconsider()
        self.wake(self.now)

    def wake(self, at: float) -> None:
        """Ask for a pass at this time, even if nothing happens before it."""
        if at < (math.inf if self.plan.wake_at is None else self.plan.wake_at):
            self.plan.wake_at = max(at, self.now)

    def close(self) -> Plan:
        """End the pass. What points back at it is dropped, so its copied states are freed at once.

        Left to the garbage collector, they cost over a tenth of a busy scheduler's time.
        """
        self._memo.clear()
        del self.reserved_starts
        vars(self).pop("shares", None)
        return self.plan

    def _update(self, job: Entry, **changes: Any) -> Entry:
        self._memo.clear()
        return self.cache.set_job(job.gang, replace(job.standing, **changes))


class Action(Protocol):
    """Something that can be done for a job when its turn comes."""

    name: str

    def attempt(self, cycle: Cycle, turn: Turn) -> bool:
        """Return True after `cycle.grant` or `cycle.hold`; False passes the job to the next."""
        ...
