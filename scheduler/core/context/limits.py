"""Hard limits on a job: caps of queues, pools and users, others' guarantees, and ResourceQuotas."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from scheduler.core.accounting import ResourceState
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.jobs import Entry, Footprint, Want
from scheduler.core.model.gang import GangTask
from scheduler.core.model.node_affinity import Constraints, Toleration
from scheduler.core.model.quotas import DEVICES, Quota, QuotaAccount
from scheduler.core.model.resources import (
    ANY_GPU,
    CLAIMED_GPU,
    DEVICE_CLASS,
    JOBS,
    PLUGIN_GPU,
    Amounts,
    as_limit,
    plus,
    total,
    with_any_gpu,
)
from scheduler.core.placement import EVERYWHERE, Cluster, Eligibility, PlacementRequest, Region
from scheduler.core.policy.accounts import Account, AccountKind
from scheduler.core.policy.queues import Queue

CAPABILITY = "QueueCapabilityExceeded"
POOL = "PoolCapabilityExceeded"
USER = "UserCapabilityExceeded"
RUNNING_JOBS = "TooManyRunningJobs"
BORROWING = "MayNotBorrow"
QUOTA = "QuotaExceeded"
GUARANTEE = "GuaranteedToOthers"
SHARE = "Share"
"""Not a reason to wait: it bounds what a job reclaims, and how far it grows before others."""

_CLAIMED_GPUS = CLAIMED_GPU.removeprefix(DEVICE_CLASS) + DEVICES

ShareOf = Callable[[Queue], Mapping[str, float]]


class Headroom(NamedTuple):
    """What one limit still allows. A resource that it does not list is unlimited."""

    reason: str
    name: str
    """The key of the queue or of the ResourceQuota."""
    hard: Amounts
    left: Amounts
    part: str = ""
    """The pool or the submitter that it is for."""
    quota: Quota | None = None
    region: Region | None = None
    """Set if what the job takes from it depends on where its pods go: only these nodes count."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.reason, self.name, self.part

    def cost(self, cluster: Cluster, task: GangTask) -> Amounts:
        """The most that one pod of the task takes from it, exclusive use aside."""
        amounts = cluster.costs.most(task.shape)
        if self.quota is None:
            return amounts
        if task.shape.devices:
            amounts = amounts | task.shape.devices.quota_use
        return amounts | dict(task.limits) if self.quota.covers(task.scope) else {}


def headroom(
    reason: str, name: str, hard: Mapping[str, float], used: Amounts, part: str = ""
) -> Headroom:
    whole = {resource: int(amount) for resource, amount in hard.items()}
    return Headroom(reason, name, whole, _left(whole, used), part)


def is_unlimited(cache: SchedulerCache, job: Entry) -> bool:
    """True only if `headrooms` gives the job none, in any state."""
    policies, filing = cache.policies, job.filing
    return not (
        policies.tree.guaranteed
        or policies.tree.queues[filing.queue].capped
        or any(filing.accounts)
        or policies.quotas.get(job.gang.namespace)
    )


def headrooms(
    cache: SchedulerCache, job: Entry, state: ResourceState, share_of: ShareOf
) -> Iterator[Headroom]:
    tree, namespace = cache.policies.tree, job.gang.namespace
    lineage = tree.queues[job.filing.queue].lineage
    for queue in lineage:
        if hard := queue.spec.capability:
            yield from applied(
                cache, job, headroom(CAPABILITY, queue.key, hard, queue.usage(state))
            )
    if any(job.filing.accounts):
        yield from _of_accounts(cache, job, state, share_of)
    quotas = {} if job.standing.pods_exist else cache.policies.quotas.get(namespace, {})
    for quota in quotas.values():
        yield from _of_quota(cache, job, quota, state)
    if tree.guaranteed:
        yield from _beside_guarantees(cache, job, lineage, state)


def _of_quota(
    cache: SchedulerCache, job: Entry, quota: Quota, state: ResourceState
) -> Iterator[Headroom]:
    namespace = job.gang.namespace
    scopes = [scope for scope in cache.scopes[namespace] if quota.covers(scope)]
    parts = (state.of(QuotaAccount(namespace, scope)) for scope in scopes)
    used = with_any_gpu(total([*parts, cache.foreign_claims.used(namespace)]))
    hard = quota.hard if _CLAIMED_GPUS in quota.hard else as_limit(quota.hard)
    limit = Headroom(QUOTA, f"{namespace}/{quota.name}", hard, _left(hard, used), quota=quota)
    tasks = job.gang.tasks
    if ANY_GPU in hard and job.gang.has_claims and all(quota.covers(t.scope) for t in tasks):
        # How many GPUs its claims take may show only in its places.
        left = {ANY_GPU: limit.left.pop(ANY_GPU)}
        yield from applied(cache, job, limit._replace(left=left, part=ANY_GPU))
    yield limit


def applied(
    cache: SchedulerCache, job: Entry, limit: Headroom, region: Region = EVERYWHERE
) -> Iterator[Headroom]:
    """The limit on use in a region as it bears on the job, unless the job cannot go there."""
    if region != EVERYWHERE:
        reach = region_of(cache.cluster, job.footprint, limit.left)
        if not reach & region:
            return
        if reach & ~region:
            limit = limit._replace(region=region)
    varies = job.gang.exclusive or (
        ANY_GPU in limit.left and any(cache.cluster.costs.varies(t.shape) for t in job.gang.tasks)
    )
    if job.gang.has_claims:  # As with alternatives, or with a claim that its pods share.
        needs = (task.shape.devices for task in job.gang.tasks)
        varies |= any(need and not need.uncertain.isdisjoint(limit.left) for need in needs)
    yield limit._replace(region=region) if varies else limit


def region_of(cluster: Cluster, footprint: Footprint, resources: Collection[str]) -> Region:
    """The nodes on which a job can use any of these resources."""
    asking = [each for each in footprint if not each.resources.isdisjoint(resources)]
    region = 0
    for each in asking or footprint:
        region |= cluster.regions.of(each)
    return region


def _of_accounts(
    cache: SchedulerCache, job: Entry, state: ResourceState, share_of: ShareOf
) -> Iterator[Headroom]:
    accounts, queues = job.filing.accounts, cache.policies.tree.queues
    for account in accounts.whole:
        if isinstance(account, Account):
            queue, by_user = queues[account.queue], account.kind is AccountKind.USER
            reason = USER if by_user else BORROWING
            if hard := queue.spec.user_capability if by_user else share_of(queue):
                limit = headroom(reason, queue.key, hard, state.of(account), account.name)
                yield from applied(cache, job, limit)
    for account in () if job.running else accounts.counts:
        spec = queues[account.queue].spec
        most = spec.user_max_running_jobs if account.name else spec.max_running_jobs
        if most is not None:
            used = state.of(account)
            yield headroom(RUNNING_JOBS, account.queue, {JOBS: most}, used, account.name)
    for queue in queues[job.filing.queue].lineage:
        for pool in queue.spec.pools:
            if pool.capability:
                used = state.of(Account(AccountKind.POOL, queue.key, pool.name))
                limit = headroom(POOL, queue.key, pool.capability, used, pool.name)
                yield from applied(cache, job, limit, cache.cluster.regions.of(pool.nodes))
            account = Account(AccountKind.PROTECTED, queue.key, pool.name)
            if pool.deserved and (account, pool.nodes) in accounts.pools:
                limit = headroom(BORROWING, queue.key, pool.deserved, state.of(account), pool.name)
                yield from applied(cache, job, limit, cache.cluster.regions.of(pool.nodes))


def _left(hard: Amounts, used: Amounts) -> Amounts:
    return {name: amount - used.get(name, 0) for name, amount in hard.items()}


def _beside_guarantees(
    cache: SchedulerCache, job: Entry, lineage: Sequence[Queue], state: ResourceState
) -> Iterator[Headroom]:
    """What is left, of each cap and of the nodes, once others' unused guarantees are set aside."""
    root, unused = lineage[-1], _unused_guarantees(lineage[-1], state)

    def beside(queue: Queue, name: str, free: int, owners: Collection[Queue]) -> Iterator[Headroom]:
        promised = sum(unused[each].get(name, 0) for each in owners)
        own = sum(unused[each].get(name, 0) for each in owners if each in lineage)
        if promised > own:
            left = max(0, free - promised) + own
            yield Headroom(GUARANTEE, queue.key, {name: max(0, free)}, {name: left})

    for queue in lineage[1:]:
        inner = [each for each in unused if queue in each.lineage[1:]]
        for name, free in _left(queue.spec.capability, queue.usage(state)).items():
            for limit in beside(queue, name, free, inner):
                yield from applied(cache, job, limit)
    for name in sorted({name for amounts in unused.values() for name in amounts}):
        kept_on = {q: _guaranteed_on(cache, q, name) for q in unused if name in unused[q]}
        regions = {region for each in kept_on.values() for region in each}
        anywhere = 0
        for region in regions:
            anywhere |= region
        for region in sorted(regions | {anywhere}):
            owners = [q for q, each in kept_on.items() if any(not r & ~region for r in each)]
            free = cache.cluster.regions.free(name, region, state.capacity)
            for limit in beside(root, name, free, owners):
                yield from applied(cache, job, limit, region)


def _unused_guarantees(root: Queue, state: ResourceState) -> dict[Queue, Amounts]:
    """For each queue, the part that neither it nor its children use or are guaranteed."""
    unused: dict[Queue, Amounts] = {}
    committed: dict[Queue, Amounts] = {}
    for queue in reversed(list(root.subtree())[1:]):
        below = total([state.of(queue.key), *(committed[child] for child in queue.children)])
        if spare := {r: n for r, n in _left(queue.spec.guarantee, below).items() if n > 0}:
            unused[queue] = spare
        committed[queue] = plus(below, spare)
    return unused


def _guaranteed_on(cache: SchedulerCache, queue: Queue, name: str) -> list[Region]:
    """The nodes that an ordinary job of the queue can use; also the tainted, if those are too few.

    Kubernetes lets a pod that requests an extended resource tolerate the taint of that name.
    """
    regions, resource = cache.cluster.regions, PLUGIN_GPU if name == ANY_GPU else name

    def tolerating(key: str) -> Region:
        constraints = Constraints(tolerations=(Toleration(key, None, ""),))
        return regions.of(Eligibility(constraints, frozenset(), queue.restrictions))

    ordinary = tolerating(resource)
    enough = regions.free(name, ordinary) >= queue.spec.guarantee[name]
    return [ordinary] if enough else [ordinary, tolerating("")]


def clamp_to_limits(
    cluster: Cluster, want: Want, request: PlacementRequest, limits: Sequence[Headroom]
) -> PlacementRequest | None:
    """The request cut to what the limits allow, or None if they do not allow its minimum.

    Limits with a region are left to `place_within`.
    """
    if not (limits := limits and [limit for limit in limits if limit.region is None]):
        return request
    lefts = [limit.left for limit in limits]
    if any(left.get(JOBS, 1) <= 0 for left in lefts):
        return None
    costs = [[limit.cost(cluster, task) for limit in limits] for task in want.tasks]
    if len(costs) == 1 and not (only := request.tasks[0]).gaps:
        most = max(0, _most_within(only.maximum, costs[0], lefts))
        if most < max(only.minimum, request.minimum):
            return None
        return request if most == only.maximum else request.capped([most])
    counts = [0] * len(costs)

    def take(index: int, wanted: int) -> int:
        task, has = request.tasks[index], counts[index]
        most = _most_within(task.maximum - has, costs[index], lefts)
        if task.gaps and wanted > 0:  # Whole partitions only.
            sizes = [n - has for n in accumulate(gap.size for gap in task.gaps) if n - has <= most]
            most = next((n for n in sizes if n >= wanted), max(sizes, default=0))
        else:
            most = min(most, wanted)
        if most <= 0:
            return 0
        counts[index] += most
        for at, cost in enumerate(costs[index]):
            lefts[at] = {name: n - most * cost.get(name, 0) for name, n in lefts[at].items()}
        return most

    def strain(index: int) -> float:
        pairs = zip(costs[index], lefts, strict=True)
        parts = (n / max(1, left[r]) for cost, left in pairs for r, n in cost.items() if r in left)
        return max(parts, default=0.0)

    if any(take(index, task.minimum) < task.minimum for index, task in enumerate(request.tasks)):
        return None
    missing = request.minimum - sum(counts)
    for index in sorted(range(len(costs)), key=strain) if missing > 0 else ():
        missing -= take(index, missing)
    if missing > 0:
        return None
    for index, task in enumerate(request.tasks):
        take(index, task.maximum)
    return request.capped(counts)


def _most_within(pods: int, costs: Sequence[Amounts], lefts: Sequence[Amounts]) -> int:
    """How many of the pods all the limits have room for, given what one costs against each."""
    for cost, left in zip(costs, lefts, strict=True):
        for name, amount in left.items():
            if name in cost:
                pods = min(pods, amount // cost[name])
    return pods
