"""What can be evicted, what that costs, and the rules that a set of evictions must keep."""

from collections import Counter, defaultdict
from collections.abc import (
    Callable,
    Collection,
    Container,
    Iterable,
    Mapping,
    Sequence,
)
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from muster.models.reasons import Text
from scheduler.core.accounting import NOTHING, Charge
from scheduler.core.cache.usage import dominant_share
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry
from scheduler.core.model.plan import Slot
from scheduler.core.model.resources import JOBS, Amounts, plus
from scheduler.core.placement import Cluster
from scheduler.core.policy.accounts import Account
from scheduler.core.preemption.budgets import JobPods, allowance
from scheduler.core.preemption.surplus import Allowance, strands_a_pod, surplus_parts


class Loan(NamedTuple):
    """How far a queue, or its use of a pool, is above its share of a resource."""

    account: str | Account
    resource: str
    excess: float

    def repaid_by(self, charge: Charge) -> int:
        if isinstance(self.account, str):
            return charge.amounts.get(self.resource, 0)
        return dict(charge.usage).get(self.account, NOTHING).get(self.resource, 0)


Grounds = tuple[tuple[Loan, ...], ...]
"""A reclaim is just if, for one of these, every loan is still outstanding when the victim goes."""


@dataclass(frozen=True, eq=False)
class EvictionBasis:
    """A right to evict some jobs."""

    reason: str
    jobs: Collection[Entry]
    explain: Callable[[Entry], Text]
    """Ends the sentence that tells a victim for whom it made way."""
    surplus_only: bool = False
    grounds: Grounds = ()
    """Set for a reclaim, as are the next two."""
    overuse: tuple[float, ...] = ()
    """The victims' queues' use over their shares, from the top of the tree down."""
    above_guarantees: tuple[tuple[str, Allowance], ...] = ()


@dataclass(slots=True, eq=False)
class VictimCandidate:
    """A whole job or one surplus part of it; or with no slots, room that needs no eviction."""

    job: Entry
    basis: EvictionBasis | None
    slots: tuple[Slot, ...]
    whole: bool
    charge: Charge
    grade: tuple[object, ...] = ()
    """Lower is taken first. A set of victims is as bad as its worst."""
    age: float = 0.0
    """The seconds of work that it would lose."""
    lost_work: float = 0.0
    """Its age times its part of the cluster."""
    grace: float = 0.0
    takes: Mapping[Allowance, int] = field(default_factory=dict)
    repays: Sequence[tuple[Loan, int, int]] = ()
    """For each loan: the amount, and how much of that is left once its surplus has gone."""
    grounds: Grounds = ()
    ends: bool = False
    """Its run limit frees the room. Any other room with no slots is held for the job."""

    def __post_init__(self) -> None:
        pod_sets = self.charge.pod_sets
        if len(pod_sets) == 1 and len(pod_sets[0].places) == 1:
            self.nodes = {pod_sets[0].places[0].node: pod_sets[0].shape.amounts}
            return
        nodes = self.nodes = {}
        for pod_set in pod_sets:
            amounts = pod_set.shape.amounts
            for place in pod_set.places:
                node = place.node
                nodes[node] = plus(nodes[node], amounts) if node in nodes else amounts

    nodes: dict[str, Amounts] = field(init=False)
    """What it frees on each of its nodes."""


def victims_in(
    cycle: Cycle, jobs: Iterable[Entry], basis: EvictionBasis, unstarted: Collection[Slot] = ()
) -> list[VictimCandidate]:
    """The jobs' surplus parts, and the jobs. The `unstarted` slots have done no work yet."""
    victims: list[VictimCandidate] = []
    all_budgets, whole = cycle.cache.policies.budgets, cycle.cluster.allocatable
    loans = dict.fromkeys(loan for ground in basis.grounds for loan in ground)
    own_queue, overuse = not basis.grounds, [-n for n in basis.overuse]
    parts_of_cluster: dict[int, tuple[float, Amounts]] = {}

    def add(
        slots: tuple[Slot, ...], charge: Charge, takes: dict[Allowance, int], core: Charge | None
    ) -> None:
        age = 0.0 if unstarted and all(slot in unstarted for slot in slots) else job.age(cycle.now)
        if (part := parts_of_cluster.get(id(amounts := charge.amounts))) is None:
            part = parts_of_cluster[id(amounts)] = dominant_share(amounts, whole), amounts
        tasks, stops = job.gang.tasks, core is not None
        grace = tasks[0].grace
        if len(tasks) > 1:
            names = {slot.task for slot in slots}
            grace = max(task.grace for task in tasks if task.name in names)
        grade = (own_queue, stops, overuse, job.filing.priority)
        lost = age * part[0]
        found = VictimCandidate(job, basis, slots, stops, charge, grade, age, lost, grace, takes)
        for budget, count in pods.cost(slots, budgets.values()).items() if pods and budgets else ():
            most = cycle.remember(budget, partial(allowance, cycle.cache, budget))
            takes[Allowance(budget, most)] = count
        if basis.grounds:
            found.grounds = tuple([g for g in basis.grounds if g[0].repaid_by(charge)])
            found.repays = [(n, n.repaid_by(charge), n.repaid_by(core or charge)) for n in loans]
            takes |= {most: amounts.get(r, 0) for r, most in basis.above_guarantees}
        if found.grounds or own_queue:
            victims.append(found)

    for job in jobs:
        assert job.running
        core, members = job.running, job.standing.members
        budgets = all_budgets.get(job.gang.namespace)
        pods = JobPods(job) if budgets else None
        if job.has_surplus:
            shed, nodes = Counter[Allowance](), job.nodes
            minimum = dict(members)
            for slots, takes in surplus_parts(job):
                if all(shed[each] + count <= each.most for each, count in takes.items()):
                    shed.update(takes)
                    for slot in slots:
                        del minimum[slot]
                part = {slot: members[slot] for slot in slots}
                others = nodes - {at.node for at in part.values()} if job.gang.exclusive else nodes
                add(slots, cycle.cache.charge_of(job, part, others), takes, None)
            core = cycle.cache.charge_of(job, minimum, ())
        if not basis.surplus_only:
            add(tuple(members), without_count(job.running, job), {}, core)
    return victims


def without_count(charge: Charge, job: Entry) -> Charge:
    """The charge without its place among the running jobs, for which nobody is evicted."""
    if not job.filing.accounts.counts:
        return charge
    return charge._replace(usage=tuple(item for item in charge.usage if JOBS not in item[1]))


def held_room(job: Entry, charge: Charge) -> VictimCandidate:
    return VictimCandidate(job, None, (), False, charge, (-1, job.filing.priority))


def ending_room(job: Entry) -> VictimCandidate:
    assert job.running
    return VictimCandidate(job, None, (), False, job.running, (-2,), ends=True)


Cost = tuple[tuple[object, ...], float, float, int, float]


def cost_of(victims: Collection[VictimCandidate]) -> Cost:
    """Lower is better: the worst victim, the lost work, the last exit, the pods, the newest."""
    return (
        max((victim.grade for victim in victims), default=()),
        float(f"{sum(victim.lost_work for victim in victims):.9g}"),
        max((victim.grace for victim in victims), default=0.0),
        sum(len(victim.slots) for victim in victims),
        -min((victim.job.standing.submitted_at for victim in victims), default=0.0),
    )


class VictimSet(NamedTuple):
    """Victims that the rules allow together. Any part of such a set is allowed too."""

    victims: tuple[VictimCandidate, ...] = ()
    taken: Mapping[Allowance, int] = {}
    repaid: Mapping[Loan, tuple[int, int]] = {}
    """The sum, and the largest part of it, which can be taken last."""
    grounds: frozenset[Grounds] = frozenset()

    @classmethod
    def of(cls, victims: Iterable[VictimCandidate]) -> "VictimSet | None":
        found: VictimSet | None = cls()
        for victim in victims:
            found = found and found._with(victim)
        return found

    def plus(self, victim: VictimCandidate) -> "VictimSet | None":
        """None if the rules forbid it, or it is covered already. A job replaces its own parts."""
        job = victim.job
        if victim in self.victims:
            return None
        if job.has_surplus and (own := [v for v in self.victims if v.job is job and v.slots]):
            if victim.whole:
                return self.of([*(v for v in self.victims if v not in own), victim])
            if own[0].whole and victim.slots:
                return None
        return self._with(victim)

    def is_just(self, resources: Container[str] | None = None) -> bool:
        """Whether each victim's queue is above its share, of one of these, when the victim goes."""
        for grounds in self.grounds:  # Hot: generators would triple its cost.
            for ground in grounds:
                if (resources is None or ground[0].resource in resources) and self._owes(ground):
                    break
            else:
                return False
        return True

    def _owes(self, loans: Iterable[Loan]) -> bool:
        for loan in loans:
            repaid, last = self.repaid[loan]
            if repaid - last >= loan.excess:
                return False
        return True

    def _with(self, victim: VictimCandidate) -> "VictimSet | None":
        taken, repaid = self.taken, self.repaid
        if victim.takes:
            taken = {**taken, **{a: taken.get(a, 0) + n for a, n in victim.takes.items()}}
            if any(taken[each] > each.most for each in victim.takes):
                return None
        if not victim.grounds:
            return VictimSet((*self.victims, victim), taken, repaid, self.grounds)
        repaid = dict(repaid)
        for loan, amount, last in victim.repays:
            before, largest = repaid.get(loan, (0, 0))
            repaid[loan] = before + amount, max(largest, last)
        found = VictimSet((*self.victims, victim), taken, repaid, self.grounds | {victim.grounds})
        return found if found.is_just() else None


def leaves_working_jobs(cluster: Cluster, victims: Iterable[VictimCandidate]) -> bool:
    """Whether every shrunk job keeps the pods that its other pods must be near."""
    taken: dict[Entry, set[Slot]] = defaultdict(set)
    for victim in victims:
        if not victim.whole and any(task.shape.inter_pod for task in victim.job.gang.tasks):
            taken[victim.job].update(victim.slots)
    return not any(strands_a_pod(cluster, job, slots) for job, slots in taken.items())
