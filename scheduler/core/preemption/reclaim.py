"""Which queues a job may take room back from, and how far its own queue's share lets it.

Between two queues only the branches below their common ancestor count. The top of the job's must
stay within its share. The victim's must be above its share at every level, or in a pool.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from muster.models.reasons import Phrase, QueueRef, Text
from scheduler.core.accounting import ResourceState, counted
from scheduler.core.context.context import SchedulingContext
from scheduler.core.context.limits import SHARE, Headroom, applied, headroom
from scheduler.core.jobs import Entry
from scheduler.core.model.resources import Amounts, format_amount, resource_name
from scheduler.core.policy.accounts import Account, AccountKind
from scheduler.core.policy.queues import Queue
from scheduler.core.preemption.surplus import Allowance
from scheduler.core.preemption.victims import EvictionBasis, Grounds, Loan


class Sizes(NamedTuple):
    """The sizes that some running jobs come in, and their sum."""

    each: list[Amounts]
    total: Amounts


def sizes_of(jobs: Collection[Entry]) -> Sizes:
    sizes = list(counted([job.running.amounts for job in jobs if job.running]))
    whole: Amounts = {}
    for size, times in sizes:
        for name, amount in size.items():
            whole[name] = whole.get(name, 0) + amount * times
    return Sizes([size for size, _ in sizes], whole)


def grounds_against(
    context: SchedulingContext,
    state: ResourceState,
    branch: Sequence[Queue],
    above_share: Callable[[Queue], set[str]],
) -> Grounds:
    """What a queue owes to those outside its branch: itself, and some of its ancestors."""
    shares, grounds = context.shares, list[tuple[Loan, ...]]()
    if not all(queue.spec.reclaimable for queue in branch):
        return ()
    for name in sorted(above_share(branch[-1])):
        above = [queue for queue in branch if name in above_share(queue)]
        # Where no child is above its own share, all answer for their parent's excess.
        if not any(
            name in above_share(sibling)
            for queue in branch
            if queue not in above
            for sibling in queue.lineage[1].children
        ):
            excesses = [(q, q.usage(state)[name] - shares.deserved[q][name]) for q in above]
            grounds.append(tuple([Loan(q.key, name, excess) for q, excess in excesses]))
    for queue in branch:
        for pool, account, name in shares.above_in_pools(queue, state):
            grounds.append((Loan(account, name, state.of(account)[name] - pool.deserved[name]),))
    return tuple(grounds)


class Borrower:
    """A queue that is above a share, as seen from another queue that might reclaim from it."""

    def __init__(
        self,
        context: SchedulingContext,
        state: ResourceState,
        level: Queue,
        branch: Sequence[Queue],
        grounds: Grounds,
        jobs: Collection[Entry],
    ) -> None:
        self._context, self._state, self._jobs = context, state, jobs
        self._branch = branch
        self.level = level
        """The other queue, or its ancestor, that must stay within its share."""
        self.grounds = grounds
        self.resources = {ground[0].resource for ground in grounds}
        self._bases: dict[Grounds, EvictionBasis] = {}

    def basis(self, contested: Collection[str]) -> EvictionBasis | None:
        """The right to evict its jobs, if it is above its share of one of these resources."""
        grounds = tuple([ground for ground in self.grounds if ground[0].resource in contested])
        if grounds and grounds not in self._bases:
            self._bases[grounds] = EvictionBasis(
                "Reclaimed",
                self._jobs,
                partial(_explain, self._context, self._state, self.level, grounds),
                grounds=grounds,
                overuse=max(tuple(map(self._ratio, reversed(ground))) for ground in grounds),
                above_guarantees=tuple(self._above_guarantees()),
            )
        return self._bases.get(grounds)

    @cached_property
    def most(self) -> dict[str, float]:
        """An upper bound on what it can be made to give up: its excess, and then one more job."""
        sizes = sizes_of(self._jobs)
        most: dict[str, float] = dict(sizes.total)
        if len(self.grounds) == 1 and isinstance(self.grounds[0][0].account, str):
            name = self.grounds[0][0].resource
            largest = max([size.get(name, 0) for size in sizes.each])
            excess = min(loan.excess for loan in self.grounds[0])
            most[name] = min(most.get(name, 0), excess + largest)
        return most

    def _above_guarantees(self) -> Iterator[tuple[str, Allowance]]:
        for queue in self._branch:
            used = queue.usage(self._state)
            for name, floor in queue.spec.guarantee.items():
                if used.get(name, 0) >= floor:
                    yield name, Allowance((queue, name), used.get(name, 0) - floor)

    def _ratio(self, loan: Loan) -> float:
        used = _used(self._context, self._state, loan)
        return round(used / max(used - loan.excess, 1e-3), 9)


def _used(context: SchedulingContext, state: ResourceState, loan: Loan) -> int:
    if isinstance(loan.account, Account):
        return state.of(loan.account)[loan.resource]
    return context.cache.policies.tree.queues[loan.account].usage(state)[loan.resource]


def _explain(
    context: SchedulingContext, state: ResourceState, owner: Queue, grounds: Grounds, victim: Entry
) -> Text:
    running = victim.running
    loan = next((g for g in grounds if running and g[0].repaid_by(running)), grounds[0])[0]
    account, used = loan.account, _used(context, state, loan)
    return Phrase(
        "{owner} is within its share, and {queue} used {used} {name}{pool} "
        "against a share of {share}",
        owner=QueueRef(owner.key),
        queue=QueueRef(account if isinstance(account, str) else account.queue),
        used=format_amount(loan.resource, used),
        name=resource_name(loan.resource),
        pool="" if isinstance(account, str) else f" in pool {account.name}",
        share=format_amount(loan.resource, int(used - loan.excess + 1e-6)),
    )


def share_limits(
    context: SchedulingContext,
    job: Entry,
    levels: Collection[Queue],
    resources: Collection[str],
    state: ResourceState,
) -> Iterator[Headroom]:
    """The shares that a job must stay within, of these resources, to reclaim at these levels."""
    cache = context.cache
    for queue in context.queue_of(job).lineage:
        share = {r: n for r, n in context.shares.deserved[queue].items() if r in resources}
        if share and queue in levels:
            yield from applied(cache, job, headroom(SHARE, queue.key, share, queue.usage(state)))
        for pool in queue.spec.pools if any(level in queue.lineage for level in levels) else ():
            if share := {r: n for r, n in pool.deserved.items() if r in resources}:
                used = state.of(Account(AccountKind.POOL, queue.key, pool.name))
                limit = headroom(SHARE, queue.key, share, used, pool.name)
                yield from applied(cache, job, limit, context.cluster.regions.of(pool.nodes))
