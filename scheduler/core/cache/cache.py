"""Everything that the core knows, and the one place where it changes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from muster.values.base import Json
from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.cache.charges import charge_for, depends_on_nodes
from scheduler.core.cache.excluded_nodes import ExcludedNodes
from scheduler.core.cache.foreign_claims import ForeignClaims
from scheduler.core.cache.foreign_pods import ForeignPods
from scheduler.core.cache.pending import PendingJobs
from scheduler.core.cache.projections import ProjectionCache
from scheduler.core.cache.running import Running
from scheduler.core.cache.scale_ups import ScaleUps
from scheduler.core.cache.unschedulable import CacheEvent, UnschedulableJobs
from scheduler.core.cache.usage import PastUse
from scheduler.core.jobs import Entry, Filing
from scheduler.core.model.gang import Gang
from scheduler.core.model.plan import Members, Place, Standing
from scheduler.core.model.quotas import QuotaScope
from scheduler.core.orders import Order
from scheduler.core.placement import Cluster, NodeRestrictions, PlacementConfig
from scheduler.core.policy import exclusions
from scheduler.core.policy.accounts import GroupAccount, accounts_of
from scheduler.core.policy.policies import Policies
from scheduler.core.protections import has_protections, is_ever_protected


class Tunables(Protocol):
    """The settings that the cache and its readers need. `Config` has them, and describes them."""

    @property
    def orders(self) -> Sequence[Order]: ...
    @property
    def default_order(self) -> str: ...
    @property
    def placement(self) -> PlacementConfig: ...
    @property
    def reserve_after(self) -> float: ...
    @property
    def max_reservations(self) -> int: ...
    @property
    def exit_timeout(self) -> float: ...
    @property
    def usage_half_life(self) -> float: ...
    @property
    def autoscaling(self) -> bool: ...


class SchedulerCache:
    """The cluster's objects and jobs, with the indexes and accounts that follow from them."""

    def __init__(self, config: Tunables) -> None:
        self.config = config
        self.orders = {order.name: order for order in config.orders}
        self.cluster = Cluster(config.placement)
        self.policies = Policies(list(self.orders))
        self.now = ResourceState({}, self.cluster.now)
        self.base = ResourceState({}, self.cluster.base)
        """The same with only other schedulers' pods charged."""
        self.foreign = ForeignPods(self.cluster, (self.now, self.base))
        self.foreign_claims = ForeignClaims()
        self.scopes: dict[str, set[QuotaScope]] = defaultdict(set)
        """By namespace, the scopes that its quota accounts have."""
        self.jobs: dict[str, Entry] = {}
        self.pending = PendingJobs()
        self.running = Running()
        self.leaving: dict[str, Entry] = {}
        self.holding: dict[str, Entry] = {}
        self.expected: dict[str, Entry] = {}
        """Jobs that disruption budgets count even while they wait: preempted or adopted ones."""
        self.backfilled: dict[str, set[str]] = {}
        """Running jobs that started on the strength of an estimate, and the gangs they passed."""
        self.stranded: dict[str, Entry] = {}
        """Jobs that want room, but whose queue or reservation is of no use to them."""
        self.scale_ups = ScaleUps()
        self.past_use = PastUse()
        self.projections = ProjectionCache()
        self.unschedulable = UnschedulableJobs(self.cluster, self.running)
        self.excluded = ExcludedNodes(self.cluster)
        self.version = 0
        """Changes whenever an object other than a pod does."""
        self._refile = False
        self._charged_by_node: dict[str, Entry] = {}
        self._nodes_version = 0
        self._claiming: dict[str, Entry] = {}
        """Jobs with resource claims, whose shapes follow the objects that they name."""
        self._claims_version = 0

    def put(self, obj: Json, *, present: bool) -> None:
        kind = obj["kind"]
        self.version += kind != "Pod"
        if kind == "Pod":
            self._put_pod(obj, present)
        elif kind == exclusions.KIND:
            self.excluded.put(obj if present else {})
            self._refile = True
        elif kind not in Policies.KINDS:
            if kind == "Node" and self.config.autoscaling:
                self.scale_ups.note_node(obj, present=present)
            elif kind == "ResourceClaim":
                self._count_claims(obj, present)
            (self.cluster.apply if present else self.cluster.delete)(obj)
        elif self.policies.put(obj, present=present):
            self.unschedulable.note(CacheEvent.RULES_CHANGED)
            self._refile |= kind in ("Queue", "PriorityClass", "Reservation") or (
                kind == "PodDisruptionBudget"
                and any(q.only_preemptable_borrows for q in self.policies.tree.top_down)
            )

    def refresh(self) -> None:
        """File and charge every job under the present policies and nodes, if those have changed."""
        if self._claims_version != self.cluster.claims_version:
            self._claims_version, self._nodes_version = self.cluster.claims_version, -1
            for job in list(self._claiming.values()):
                self.set_job(job.gang, job.standing)
        self.cluster.refresh()
        for key in self.cluster.take_stale():
            if (job := self.jobs[key]).want:
                self._replace(job, job.gang, job.standing)
        if self._nodes_version != self.cluster.regions.version:
            self._nodes_version = self.cluster.regions.version
            for job in list(self._charged_by_node.values()):
                pairs = zip((job.running, job.leaving), self._charges(job), strict=True)
                if any(old and new and old.usage != new.usage for old, new in pairs):
                    self._replace(job, job.gang, job.standing)
        if not self._refile:
            return
        self._refile = False
        self.policies.rebuild()
        for job in list(self.jobs.values()):
            if self._filing(job.gang, job.standing) != job.filing:
                self._replace(job, job.gang, job.standing)

    def set_job(self, gang: Gang, standing: Standing) -> Entry:
        if self._refile and not self.jobs:
            self.refresh()  # Or a restart would file every job twice.
        old = self.jobs.get(gang.key)
        if gang.has_claims:
            gang = self.cluster.resolve(gang)
        if old is not None and old.standing == standing and old.gang == gang:
            # Only its pods' health can differ, and nothing that is kept depends on that.
            self._note_health(gang, old.standing, standing)
            old.standing = standing
            return old
        return self._replace(old, gang, standing)

    def remove_job(self, key: str) -> None:
        if job := self.jobs.pop(key, None):
            self.projections.note_job(key, job)
            self._withdraw(job)
            self._note_health(job.gang, job.standing, None)
            self._recharge((job.running, job.leaving), ())
            self.cluster.set_tasks(key, ())
            self.backfilled.pop(key, None)
            if job.standing.hold:
                self.unschedulable.note(CacheEvent.RULES_CHANGED)

    def charge_of(self, job: Entry, members: Members, beside: Collection[str]) -> Charge:
        """`beside` has the nodes of the job's other pods, if it has any."""
        places: dict[str, list[Place]] = defaultdict(list)
        resized, own_size = job.standing.resized, []
        for slot, place in members.items():
            if resized and slot in resized:
                own_size.append((slot, place))
            else:
                places[slot.task].append(place)
        tasks = [(task, places[task.name]) for task in job.gang.tasks if task.name in places]
        for slot, place in own_size:
            task = next(task for task in job.gang.tasks if task.name == slot.task)
            tasks.append((task.resized(resized[slot]), [place]))
        return charge_for(self.cluster, job, tasks, beside)

    def _count_claims(self, obj: Json, present: bool) -> None:
        eased = self.foreign_claims.put(obj, present=present)
        if eased and self.policies.quotas.get(obj["metadata"].get("namespace") or "default"):
            self.unschedulable.note(CacheEvent.RULES_CHANGED)

    def _put_pod(self, obj: Json, present: bool) -> None:
        old, new = self.foreign.put(obj, present=present)
        if (obj.get("spec") or {}).get("resourceClaims"):
            self._count_claims(obj, new is not None)
        if new:
            self.scopes[new.account.namespace].add(new.account.scope)
        pod = old or new
        if pod and old != new:
            self.projections.note_pod(old, new)
            namespace = pod.account.namespace
            eased = old is not None and (new is None or old.amounts != new.amounts)
            policies = self.policies
            if (eased and policies.quotas.get(namespace)) or policies.budgets.get(namespace):
                self.unschedulable.note(CacheEvent.RULES_CHANGED)
            if new and new.pod_set and new.gone_by is not None:
                self.cluster.note_freed(new.pod_set)

    def _note_health(self, gang: Gang, old: Standing, new: Standing | None) -> None:
        """If the job's pods have changed, a disruption budget may let more go than it did."""
        budgets = self.policies.budgets.get(gang.namespace)
        if not budgets or (new == old and new.pods == old.pods):
            return
        labels = [pod.labels for each in (old, new) if each for pod in (each.pods or {}).values()]
        labels += [gang.labels_of(task) for task in gang.tasks]
        if any(budget.covers(each) for budget in budgets.values() for each in labels):
            self.unschedulable.note(CacheEvent.RULES_CHANGED)

    def _filing(self, gang: Gang, standing: Standing) -> Filing:
        key = self.policies.tree.resolve(gang.namespace, gang.queue, gang.queue_scope)
        priority, may_preempt = self.policies.priority_of(gang)
        problem = self.policies.problem(gang, key, running=bool(standing.members))
        queue, order = self.policies.tree.queues.get(key), self.config.default_order
        if queue is None:
            return Filing(
                key, priority, may_preempt, None, None, NodeRestrictions(), order, problem
            )
        spec, group, submitter = queue.spec, None, gang.submitter
        owner = queue.fair_share_owner
        if (fair_share := owner.spec.fair_share) in ("group", "namespace", "user"):
            names = {"group": gang.group, "user": submitter}
            group = GroupAccount(owner.key, names.get(fair_share) or gang.namespace)
        sla = spec.sla if gang.sla is None else gang.sla
        order, restrictions = spec.order or order, queue.restrictions
        if self.excluded.any:
            restrictions = self.excluded.restrict(gang, restrictions)
        protected = queue.only_preemptable_borrows and (
            is_ever_protected(gang.preemption) or self.policies.is_guarded(gang)
        )
        accounts = accounts_of(queue, group, submitter, protected=protected)
        return Filing(
            key, priority, may_preempt, group, sla, restrictions, order, problem, accounts
        )

    def _replace(self, old: Entry | None, gang: Gang, standing: Standing) -> Entry:
        if old is None or (old.gang is not gang and old.gang.tasks != gang.tasks):
            self.cluster.set_tasks(gang.key, gang.tasks, gang.name)
        job = self.jobs[gang.key] = Entry(gang.key, gang, standing, self._filing(gang, standing))
        # An estimate binds only a job that can be made to give way.
        job.length = job.limit if has_protections(gang.preemption) else job.expected_length
        job.running, job.leaving = self._charges(job)
        if job.running or (old and old.running):
            self.projections.note_job(job.key, old)
        if job.running:
            job.start_number = old.start_number if old and old.running else self.running.number()
        if old is None:
            self._recharge((), (job.running, job.leaving))
        else:
            self._withdraw(old)
            before = old.standing
            self._note_health(gang, before, standing)
            only_grew = (
                old.gang == gang
                and before.leaving == standing.leaving
                and before.resized == standing.resized
                and all(standing.members.get(slot) == at for slot, at in before.members.items())
            )
            self._recharge((old.running, old.leaving), (job.running, job.leaving), only_grew)
            if before.hold and before.hold != standing.hold:
                taken_up = before.hold.items() <= standing.members.items()
                event = CacheEvent.HOLD_TAKEN_UP if taken_up else CacheEvent.HOLD_DROPPED
                self.unschedulable.note(event)
            if before.members and not standing.members:
                self.backfilled.pop(job.key, None)
        self._enrol(job)
        return job

    def _charges(self, job: Entry) -> tuple[Charge | None, Charge | None]:
        """Those of the job's members, and of its leaving pods."""
        members, leaving = job.standing.members, job.standing.leaving
        running = self.charge_of(job, members, ()) if members else None
        if not leaving:
            return running, None
        return running, self.charge_of(job, leaving, {place.node for place in members.values()})

    def _enrol(self, job: Entry) -> None:
        standing = job.standing
        self.scopes[job.gang.namespace].update(task.scope for task in job.gang.tasks)
        if job.running:
            self.running.add(job)
        if job.leaving:
            self.leaving[job.key] = job
        if (job.running or job.leaving) and depends_on_nodes(job):
            self._charged_by_node[job.key] = job
        if job.gang.has_claims:
            self._claiming[job.key] = job
        if standing.preemptions or standing.pods_exist:
            self.expected[job.key] = job
        if standing.scale_up and self.config.autoscaling:
            self.scale_ups.jobs[job.key] = job
        job.want = job.find_want(self.cluster)
        if standing.hold:
            self.holding[job.key] = job
        elif job.want and job.filing.problem:
            self.stranded[job.key] = job
        elif job.want:
            job_class = self.pending.add(job, job.want, self.orders[job.filing.order])
            self.unschedulable.note_added(job_class, oldest=job_class.jobs[0] is job)

    def _withdraw(self, job: Entry) -> None:
        if job_class := self.pending.remove(job):
            self.unschedulable.note_removed(job_class)
        if job.running:
            self.running.remove(job)
        self._charged_by_node.pop(job.key, None)
        if self.scale_ups.jobs:
            self.scale_ups.jobs.pop(job.key, None)
        for index in (self.leaving, self.holding, self.stranded, self.expected, self._claiming):
            index.pop(job.key, None)

    def _recharge(
        self, old: Iterable[Charge | None], new: Iterable[Charge | None], only_grew: bool = False
    ) -> None:
        for charge in filter(None, old):
            self.now.release(charge)
            if not only_grew:
                self.unschedulable.note(CacheEvent.ROOM_RELEASED)
                for pod_set in charge.pod_sets:
                    self.cluster.note_freed(pod_set)
        for charge in filter(None, new):
            self.now.charge(charge)
            self.cluster.note_arrival()
