"""What a job's pods are charged: everything that they keep from others, to every account."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import lru_cache

from scheduler.core.accounting import Charge, Usage
from scheduler.core.jobs import Entry
from scheduler.core.model.gang import GangTask
from scheduler.core.model.plan import DeviceUse, Place
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.model.quotas import DEVICES, QuotaAccount
from scheduler.core.model.resources import JOBS, Amounts, plus, total, with_any_gpu
from scheduler.core.placement import Cluster, Region

TaskPlaces = Iterable[tuple[GangTask, list[Place]]]

_ONE_JOB = {JOBS: 1}


def charge_for(cluster: Cluster, job: Entry, tasks: TaskPlaces, beside: Collection[str]) -> Charge:
    """`beside` has the nodes of the job's other pods, whose charge covers the job as such."""
    tasks = [(task, places) for task, places in tasks if places]
    if len(tasks) == 1 and not depends_on_nodes(job):
        (task, places), filing = tasks[0], job.filing
        quota = None if job.standing.pods_exist else QuotaAccount(job.gang.namespace, task.scope)
        accounts, counts = (filing.queue, *filing.accounts.whole), filing.accounts.counts
        shared = _usage(
            task.shape, task.limits, len(places), quota, accounts, () if beside else counts
        )
        return Charge((cluster.pod_set(job.key, task, places),), *shared)
    pod_sets, amounts = [], Amounts()
    usage: list[tuple[Hashable, Amounts]] = []
    for task, places, own in _amounts(cluster, tasks):
        pod_sets.append(cluster.pod_set(job.key, task, places))
        amounts = plus(amounts, own) if amounts else own
        if not job.standing.pods_exist:
            counted = plus(own, dict(task.limits), len(places)) if task.limits else own
            if task.shape.devices:
                counted = counted | _claimed(task.shape.devices.quota_use, places)
            usage.append((QuotaAccount(job.gang.namespace, task.scope), counted))
    amounts = kept(cluster, tasks, beside) if job.gang.exclusive else with_any_gpu(amounts)
    usage.append((job.filing.queue, amounts))
    if any(others := job.filing.accounts):
        usage += [(account, amounts) for account in others.whole]
        usage += [(account, _ONE_JOB) for account in others.counts if not beside]
        for account, nodes in others.pools:
            inside = within(cluster, tasks, cluster.regions.of(nodes))
            usage.append((account, kept(cluster, inside, beside)))
    return Charge(tuple(pod_sets), tuple(usage), amounts)


def _amounts(
    cluster: Cluster, tasks: TaskPlaces
) -> Iterator[tuple[GangTask, list[Place], Amounts]]:
    """What each task's pods take. A claim that tasks share counts for the first of them."""
    seen: set[DeviceUse] = set()
    for task, places in tasks:
        new = places
        if task.shape.devices:
            new = [
                at._replace(devices=tuple(u for u in at.devices if u not in seen)) for at in places
            ]
            seen.update(use for at in places for use in at.devices)
        yield task, places, cluster.costs.amounts(task.shape, new)


def _claimed(each: Amounts, places: list[Place]) -> Amounts:
    """A quota counts at least what the pods have, though their templates have changed since."""
    had = Counter(u.device_class + DEVICES for at in places for u in at.devices if not u.shared)
    return dict(had | Counter(plus({}, each, len(places))))


@lru_cache(maxsize=4096)
def _usage(
    shape: PodShape,
    limits: tuple[tuple[str, int], ...],
    pods: int,
    quota: QuotaAccount | None,
    accounts: tuple[Hashable, ...],
    counts: tuple[Hashable, ...],
) -> tuple[Usage, Amounts]:
    """Jobs that are alike share the answer, so that many of them can be summed by counting."""
    own = plus({}, shape.amounts, pods)
    amounts = with_any_gpu(own)
    return (
        *([(quota, plus(own, dict(limits), pods))] if quota else ()),
        *((account, amounts) for account in accounts),
        *((account, _ONE_JOB) for account in counts),
    ), amounts


def kept(cluster: Cluster, tasks: TaskPlaces, beside: Collection[str]) -> Amounts:
    """What the pods keep from others: their requests, or an exclusive job's whole nodes."""
    parts, nodes = [], set[str]()
    for task, places, own in _amounts(cluster, tasks):
        if task.shape.exclusive:
            parts.append({"pods": len(places)})
            nodes.update(place.node for place in places if place.node not in beside)
        else:
            parts.append(with_any_gpu(own))
    return total([*parts, *map(cluster.regions.allocatable, nodes)])


def within(cluster: Cluster, tasks: TaskPlaces, region: Region) -> TaskPlaces:
    """Those of the pods that are in the region."""
    for task, places in tasks:
        if inside := [at for at in places if cluster.regions.includes(region, at.node)]:
            yield task, inside


def depends_on_nodes(job: Entry) -> bool:
    """Whether the job's charge can change when a node's size, labels or devices do."""
    return (
        job.gang.exclusive
        or job.gang.has_claims
        or bool(job.filing.accounts.pools)
        or any(task.shape.gpus and not task.shape.gpus.share for task in job.gang.tasks)
    )
