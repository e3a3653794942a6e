"""Lets a queue that stays within its share take from queues that are above theirs."""

from collections import defaultdict
from collections.abc import Iterator

from muster.models.reasons import Phrase, QueueRef
from scheduler.core.accounting import AccountUsage, Charge, ResourceState
from scheduler.core.context.context import want_of
from scheduler.core.context.job_iterator import Turn
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry
from scheduler.core.model.resources import Amounts, format_amount, plus, total
from scheduler.core.policy.queues import Queue
from scheduler.core.preemption.evict import evict_for, may_preempt
from scheduler.core.preemption.victims import EvictionBasis, VictimCandidate


class Reclaim:
    """The action that takes back borrowed room."""

    name = "reclaim"

    def attempt(self, cycle: Cycle, turn: Turn) -> bool:
        if not cycle.any_above_share or not may_preempt(cycle, turn):
            return False
        job, turn.hopeless = turn.job, False
        scope = ReclaimScope(cycle, job)
        if scope.could_suffice(want_of(job).request.least) and evict_for(
            cycle, turn, [scope.basis()], same_for=scope.key, accepts=scope.accepts
        ):
            turn.failure.beyond_reclaim = False
            return True
        turn.failure.beyond_reclaim = (
            turn.hopeless
            and scope.levels == len(cycle.queue_of(job).lineage) - 1
            and not cycle.cache.running.any_below(job.filing.queue, job.filing.priority)
        )
        return False


class ReclaimScope:
    """A job's right to reclaim.

    Between two queues only the branches below their common ancestor count: the job's must stay
    within its share at every level, and the victim's must be above its share at every level.
    """

    def __init__(self, cycle: Cycle, job: Entry) -> None:
        self._cycle = cycle
        self._queue = cycle.queue_of(job)
        self.levels = 0
        """How many of the job's queue and its ancestors would stay within their shares."""
        if cycle.any_above_share and self._queue.spec.namespace is None:
            self.levels = self._levels(want_of(job).request.least)
        self.key = (self._queue.key, "reclaim", self.levels)

    def accepts(self, charge: Charge) -> bool:
        """With several roles, the pods that fit may take more than the least that could."""
        return self._levels(charge.amounts) >= self.levels

    def could_suffice(self, need: Amounts) -> bool:
        """A quick test that spares most searches that would fail."""
        if not self.levels:
            return False
        most = self._cycle.remember((self.key, "most"), self._most_freed)
        capacity = self._cycle.settled.capacity
        return bool(most) and all(capacity.total(r) + most.get(r, 0) >= n for r, n in need.items())

    def basis(self) -> EvictionBasis:
        return EvictionBasis("Reclaimed", self._jobs(), self._explain, self._allows)

    def _levels(self, amounts: Amounts) -> int:
        shares, state, lineage = self._cycle.shares, self._cycle.settled, self._queue.lineage[:-1]
        beyond = (n for n, queue in enumerate(lineage) if not shares.within(queue, state, amounts))
        return next(beyond, len(lineage))

    def _branch(self, queue: Queue) -> list[Queue]:
        return [each for each in queue.lineage if each not in self._queue.lineage]

    def _lenders(self) -> Iterator[Queue]:
        cycle = self._cycle
        for key in cycle.cache.running.by_queue:
            queue = cycle.cache.policies.tree.queues.get(key)
            branch = self._branch(queue) if queue else []
            if (
                branch
                and branch[-1].parent in self._queue.lineage[: self.levels + 1]
                and all(q.spec.reclaimable and cycle.shares.above(q, cycle.settled) for q in branch)
            ):
                yield branch[0]

    def _jobs(self) -> Iterator[Entry]:
        for queue in self._lenders():
            yield from self._cycle.cache.running.by_queue[queue.key].values()

    def _most_freed(self) -> dict[str, float]:
        """An upper bound: each queue gives up its excess, and then one more job."""
        cycle = self._cycle
        most: dict[str, float] = defaultdict(float)
        for queue in self._lenders():
            kinds = cycle.cache.running.kinds[queue.key]
            shapes = {shape for kind in kinds for shape, _ in kind}
            sizes = [total(plus({}, shape.amounts, n) for shape, n in kind) for kind in kinds]
            used = queue.usage(cycle.settled)
            for over in cycle.shares.above(queue, cycle.settled):
                excess = used[over] - cycle.shares.deserved[queue][over]
                for name, amount in used.items():
                    rates = [size.get(name, 0) / size[over] for size in sizes if over in size]
                    pods = [shape.amounts for shape in shapes if over in shape.amounts]
                    rate = max(rates + [pod.get(name, 0) / pod[over] for pod in pods], default=0)
                    largest = max(size.get(name, 0) for size in sizes)
                    most[name] += min(amount, excess * rate + largest)
        return most

    def _allows(self, victim: VictimCandidate, state: ResourceState) -> bool:
        freed = victim.charge.amounts
        # A job stopped only for having grown would reclaim its minimum, grow, and be stopped again.
        lean: AccountUsage = state
        if not victim.task and (surplus := self._surplus(victim.job)):
            lean = AccountUsage(dict(state.used))
            lean.book(((victim.job.filing.queue, surplus),), -1)
        for queue in self._branch(self._cycle.queue_of(victim.job)):
            used = queue.usage(state)
            if self._cycle.shares.above(queue, lean).isdisjoint(freed) or any(
                used.get(name, 0) >= floor > used.get(name, 0) - freed.get(name, 0)
                for name, floor in queue.spec.guarantee.items()
            ):
                return False
        return True

    def _surplus(self, job: Entry) -> Amounts:
        """What the job uses beyond its minimum."""
        members, amounts = job.standing.members, Amounts()
        spare = len(members) - max(1, job.minimum)
        for task in job.gang.tasks if spare > 0 else ():
            places = [place for slot, place in members.items() if slot.task == task.name]
            if (count := min(spare, len(places) - job.task_minimum(task))) > 0:
                amounts = plus(amounts, self._cycle.cluster.amounts(task.shape, places[:count]))
                spare -= count
        return amounts

    def _explain(self, victim: Entry) -> Phrase:
        cycle, queue = self._cycle, self._cycle.queue_of(victim)
        name = min(cycle.shares.above(queue, cycle.settled))
        return Phrase(
            "{own} is within its share, and {other} used {used} {name} against a share of {share}",
            own=QueueRef(self._queue.key),
            other=QueueRef(queue.key),
            used=format_amount(name, queue.usage(cycle.settled)[name]),
            name=name,
            share=format_amount(name, int(cycle.shares.deserved[queue][name])),
        )
