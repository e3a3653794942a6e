"""A second core on which anything may be tried, since loading a scene undoes it all."""

from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.cache.usage import PastUse
from scheduler.core.model.plan import Grant, Hold
from scheduler.core.scheduler import Scheduler
from scheduler.core.snapshot import Snapshot, thawed

_MOST_PASSES = 50


class ShadowScheduler(Scheduler):
    @property
    def state(self) -> SchedulerCache:
        return self._state

    def node_names(self) -> list[str]:
        return sorted(name for kind, _, _, name in self._stored if kind == "Node")

    def load(self, scene: Snapshot) -> None:
        """Become the core that the scene was taken of. Only what differs is read again."""
        state, stored = self._state, self._stored
        for gone in stored.keys() - scene.stored.keys():
            self.delete(thawed(stored[gone]))
        for identity, obj in scene.stored.items():
            if stored.get(identity) is not obj:
                self.apply(thawed(obj))
                stored[identity] = obj
        for key in state.jobs.keys() - scene.jobs.keys():
            self.remove_job(key)
        for key, (gang, standing) in scene.jobs.items():
            job = state.jobs.get(key)
            if job is None or job.gang is not gang or job.standing is not standing:
                self.set_job(gang, standing)
        state.past_use, state.backfilled = PastUse(), {}
        self.import_usage(scene.usage)
        state.cluster.mix.restore(scene.learnt)
        state.loosened = True  # Jobs may have been parked at a later time than the scene's.

    def settle(self, now: float) -> list[Grant | Hold]:
        """Make every pass that the leader would make at this moment."""
        decisions: list[Grant | Hold] = []
        for _ in range(_MOST_PASSES):
            plan = self.schedule(now)
            decisions += plan.decisions
            if plan.wake_at is None or plan.wake_at > now:
                break
        return decisions
