"""A second core on which anything may be tried, since loading a snapshot undoes it all."""

from muster.values.base import Json
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.cache.unschedulable import CacheEvent
from scheduler.core.cache.usage import PastUse
from scheduler.core.model.plan import Grant, Hold
from scheduler.core.placement import WorkloadMixState
from scheduler.core.scheduler import Scheduler
from scheduler.core.snapshot import Snapshot

_MOST_PASSES = 50


class ShadowScheduler(Scheduler):
    """A scheduler that is loaded from snapshots of the real one, to answer what-if questions."""

    @property
    def cache(self) -> SchedulerCache:
        return self._cache

    def node_names(self) -> list[str]:
        return sorted(name for kind, _, _, name in self._stored if kind == "Node")

    def load(self, snapshot: Snapshot) -> None:
        """Become the core that the snapshot was taken of. Only what differs is read again."""
        cache, stored = self._cache, self._stored
        for gone in stored.keys() - snapshot.stored.keys():
            self.delete(stored[gone])
        for identity, obj in snapshot.stored.items():
            if stored.get(identity) is not obj:
                self.apply(obj)
                stored[identity] = obj
        for key in cache.jobs.keys() - snapshot.jobs.keys():
            self.remove_job(key)
        for key, (gang, standing) in snapshot.jobs.items():
            job = cache.jobs.get(key)
            if job is None or job.gang is not gang or job.standing is not standing:
                self.set_job(gang, standing)
        self.load_learnt(snapshot.usage, snapshot.workload_mix)
        # Jobs may have been found blocked at a later time than the snapshot's.
        cache.unschedulable.note(CacheEvent.RULES_CHANGED)

    def load_learnt(self, usage: Json, workload_mix: WorkloadMixState) -> None:
        self._cache.past_use, self._cache.backfilled = PastUse(), {}
        self.import_usage(usage)
        self.import_workload_mix(workload_mix)

    def settle(self, now: float) -> list[Grant | Hold]:
        """Make every pass that the leader would make at this moment."""
        decisions: list[Grant | Hold] = []
        for _ in range(_MOST_PASSES):
            plan = self.schedule(now)
            decisions += plan.decisions
            if plan.wake_at is None or plan.wake_at > now:
                break
        return decisions
