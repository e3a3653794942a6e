"""The core's entry point: objects and jobs go in, and a plan comes out."""

import math
from collections.abc import Collection, Iterable, Mapping

from muster.errors import InvalidJob, JobNotFound
from muster.models.reasons import Explanation
from muster.models.reports import NodeReport, QueueReport
from muster.values.base import Json
from scheduler.core.autoscaling.adopted import pods_lacking_only_nodes
from scheduler.core.autoscaling.requests import plan_scale_ups
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.config import Config
from scheduler.core.context.context import SchedulingContext
from scheduler.core.cycle import run_cycle
from scheduler.core.explain.reports import node_reports, queue_reports
from scheduler.core.explain.waiting import explain, explain_all
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry
from scheduler.core.model.gang import MALFORMED, Gang
from scheduler.core.model.plan import Checked, Members, Plan, Standing
from scheduler.core.model.scale_up import AutoscalerAnswer, ScaleUpPlan
from scheduler.core.placement import PlacementRequest, WorkloadMixState
from scheduler.core.policy.accounts import GroupAccount
from scheduler.core.policy.run_limits import RunLimits, limits_of_queues
from scheduler.core.snapshot import Identity, Snapshot, remember

_USAGE_VERSION = 1


class Scheduler:
    """Decides which jobs run where. Not thread-safe.

    Objects and jobs may come in any order, and more than once.
    """

    def __init__(self, config: Config | None = None) -> None:
        self.config = config or Config()
        self._cache = SchedulerCache(self.config)
        self._stored: dict[Identity, Json] = {}

    def apply(self, obj: Json) -> str | None:
        """Take in a Kubernetes object. A malformed one changes nothing: returns what is wrong."""
        return self._put(obj, present=True)

    def delete(self, obj: Json) -> None:
        self._put(obj, present=False)

    def set_job(self, gang: Gang, standing: Standing) -> None:
        """Replace whatever the core knew or assumed of the job. It keeps `standing` as it is."""
        self._cache.set_job(gang, standing)

    def remove_job(self, key: str) -> None:
        self._cache.remove_job(key)

    def has_job(self, key: str) -> bool:
        return key in self._cache.jobs

    def standing(self, key: str) -> Standing:
        """Where the job stands, the core's own decisions included."""
        return self._job(key).standing

    def schedule(self, now: float) -> Plan:
        """Decide what can be decided. A `wake_at` equal to `now` asks for another pass at once."""
        return run_cycle(self._cache, self.config.actions, now)

    def scale_ups(self, now: float, answers: Mapping[str, AutoscalerAnswer]) -> list[ScaleUpPlan]:
        """What to ask an autoscaler for. The caller stores each plan, and sets its job again."""
        return plan_scale_ups(Cycle(self._cache, now), answers) if self.config.autoscaling else []

    def pods_lacking_only_nodes(self, now: float) -> dict[str, int]:
        """By adopted gang, how many of its waiting pods an autoscaler could help."""
        return pods_lacking_only_nodes(Cycle(self._cache, now))

    def gang(self, key: str) -> Gang:
        return self._job(key).gang

    def check(self, gang: Gang) -> Checked:
        """Resolve a new job's queue and priority, or raise `InvalidJob`."""
        self._cache.refresh()
        policies = self._cache.policies
        key = policies.tree.resolve(gang.namespace, gang.queue, gang.queue_scope)
        if problem := policies.refusal(gang, key):
            raise InvalidJob(problem.message, field=problem.field, code=problem.reason)
        queue, priority = policies.tree.queues[key].spec, policies.priority_of(gang)[0]
        return Checked(queue.name, priority, "Namespaced" if queue.namespace else "Cluster")

    def run_limits(self, gang: Gang) -> list[RunLimits]:
        """Those of a checked job's queue and its ancestors. Raises `InvalidJob`."""
        tree = self._cache.policies.tree
        lineage = tree.queues[tree.resolve(gang.namespace, gang.queue, gang.queue_scope)].lineage
        return limits_of_queues([queue.spec for queue in lineage])

    def confirm(self, key: str, members: Members) -> str | None:
        """Why these granted places no longer suit the job, or None if they do."""
        cache = self._cache
        cache.refresh()
        job, capacity = self._job(key), cache.now.capacity
        known = {slot: at for slot, at in job.standing.members.items() if slot in members}
        staying = {slot: at for slot, at in job.standing.members.items() if slot not in members}
        task_requests, places = [], []
        for task in (each.name for each in job.gang.tasks):
            new = dict(sorted((s.number, at) for s, at in members.items() if s.task == task))
            has = {slot.number: at for slot, at in staying.items() if slot.task == task}
            task_requests.append(cache.cluster.task_request(key, task, len(new), new.keys(), has))
            places.append(list(new.values()))
        placed = cache.charge_of(job, staying, ()).pod_sets
        request = PlacementRequest(
            tuple(task_requests),
            len(members),
            job.gang.rules,
            job.filing.restrictions,
            placed=placed,
        )
        with capacity.trial():
            for pod_set in cache.charge_of(job, known, ()).pod_sets:
                capacity.release(pod_set)
            return cache.cluster.placer.objection(request, places, capacity)

    def has_room(self, key: str, task: str, without: Collection[str]) -> bool:
        """Whether another pod of a running job's task fits now, on none of these nodes."""
        self._cache.refresh()
        job = self._cache.jobs.get(key)
        return bool(job and self._cache.excluded.has_room(job, task, without))

    def explain(self, key: str, now: float) -> Explanation:
        return explain(Cycle(self._cache, now), self._job(key))

    def explain_all(self, keys: Iterable[str], now: float) -> dict[str, Explanation]:
        """Quicker than asking about each job of a backlog."""
        self._cache.refresh()
        return explain_all(self._cache, map(self._job, keys), now)

    def queues(self) -> list[QueueReport]:
        return queue_reports(SchedulingContext(self._cache, -math.inf))

    def nodes(self) -> list[NodeReport]:
        return node_reports(self._cache)

    def snapshot(self, now: float) -> Snapshot:
        """All that it has been told, for a `ShadowScheduler` to load."""
        jobs = {key: (job.gang, job.standing) for key, job in self._cache.jobs.items()}
        return Snapshot(
            self.config,
            dict(self._stored),
            jobs,
            self.export_usage(now),
            now,
            self._cache.cluster.mix.state,
        )

    def export_usage(self, now: float) -> Json:
        """What the core has learnt that Kubernetes does not hold, as JSON."""
        use = SchedulingContext(self._cache, now).past_use
        return {
            "version": _USAGE_VERSION,
            "time": now,
            "groups": [[*account, value] for account, value in sorted(use.items())],
            "backfilled": {key: sorted(passed) for key, passed in self._cache.backfilled.items()},
        }

    def export_learnt(self, now: float) -> tuple[Json, WorkloadMixState]:
        """What a core that makes no passes cannot know, for `ShadowScheduler.load_learnt`."""
        return self.export_usage(now), self._cache.cluster.mix.state

    def import_usage(self, usage: Json) -> str | None:
        """Restore an export. A malformed one changes nothing: returns what is wrong."""
        try:
            if usage["version"] != _USAGE_VERSION:
                return f"this release reads version {_USAGE_VERSION}"
            time = float(usage["time"])
            values = {GroupAccount(str(q), str(g)): float(v) for q, g, v in usage["groups"]}
            backfilled = {key: set(map(str, passed)) for key, passed in usage["backfilled"].items()}
        except MALFORMED as error:
            return repr(error)
        if not all(map(math.isfinite, (time, *values.values()))):
            return "a number is not finite"
        past_use = self._cache.past_use
        past_use.values, past_use.updated_at = values, time
        self._cache.backfilled |= backfilled
        return None

    def import_workload_mix(self, state: WorkloadMixState) -> None:
        """Score nodes for GPU pods as the scheduler that learnt this did."""
        self._cache.cluster.mix.restore(state)

    def _put(self, obj: Json, *, present: bool) -> str | None:
        try:
            self._cache.put(obj, present=present)
            remember(self._stored, obj, present=present)
        except MALFORMED as error:
            return f"{error} is missing" if isinstance(error, KeyError) else str(error)
        return None

    def _job(self, key: str) -> Entry:
        if key not in self._cache.jobs:
            raise JobNotFound(f"the scheduler does not know job {key}")
        return self._cache.jobs[key]
