"""Reports on queues and nodes."""

from collections import Counter, defaultdict

from muster.models.reports import NodeReport, PoolReport, Quantities, QueueReport, UserReport
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.context.context import SchedulingContext
from scheduler.core.model.resources import ANY_GPU, JOBS, Amounts, format_amounts
from scheduler.core.policy.accounts import Account, AccountKind
from scheduler.core.policy.queues import ROOT, Queue, QueueSpec
from scheduler.core.policy.settings import NodePool


def queue_reports(context: SchedulingContext) -> list[QueueReport]:
    cache, shares = context.cache, context.shares
    counts, users = _counts(cache), _submitters(cache)
    tree, reports = cache.policies.tree, []
    for queue in list(tree.root.subtree())[1:]:
        spec, used = queue.spec, queue.usage(cache.now)
        deserved = {name: share for name, share in shares.deserved[queue].items() if share}
        tally = sum((counts.get(each.key, Counter()) for each in queue.subtree()), Counter[str]())
        parent = queue.lineage[1].key
        report = QueueReport(
            name=spec.name,
            namespace=spec.namespace,
            state="Closed" if queue.closed else "Open",
            parent=None if parent == ROOT else parent,
            weight=spec.weight,
            priority=queue.priority,
            order=spec.order or cache.config.default_order,
            reclaimable=spec.reclaimable,
            capability=format_amounts(spec.capability),
            guarantee=format_amounts(spec.guarantee),
            deserved=format_amounts(deserved),
            allocated=_shown(used, queue),
            requested=_shown(queue.usage(shares.demand), queue),
            share=round(max((used.get(r, 0) / n for r, n in deserved.items()), default=0.0), 4),
            max_running_jobs=spec.max_running_jobs,
            pools=[_pool(cache, queue, pool) for pool in spec.pools] or None,
            users=_users(context, queue, users[queue.key]) if spec.counts_users else None,
            warnings=queue.warnings or None,
        )
        reports.append(report.model_copy(update=tally))
    for key in sorted(counts.keys() - tree.queues.keys()):
        report = QueueReport(name=key, state="Missing", allocated=_shown(cache.now.of(key)))
        reports.append(report.model_copy(update=counts[key]))
    return reports


def _shown(amounts: Amounts, queue: Queue | None = None) -> Quantities:
    """Muster's own GPUs are added to `nvidia.com/gpu` only where the queue's limits list that."""
    spec = queue.spec if queue else QueueSpec("")
    limits = [spec.deserved, spec.capability, spec.guarantee, spec.user_capability]
    limits += [each for pool in spec.pools for each in (pool.deserved, pool.capability)]
    if not any(ANY_GPU in each for each in limits):
        amounts = {name: amount for name, amount in amounts.items() if name != ANY_GPU}
    return format_amounts(amounts)


def _pool(cache: SchedulerCache, queue: Queue, pool: NodePool) -> PoolReport:
    return PoolReport(
        name=pool.name,
        nodes=cache.cluster.regions.of(pool.nodes).bit_count(),
        deserved=format_amounts(pool.deserved),
        capability=format_amounts(pool.capability),
        allocated=_shown(cache.now.of(Account(AccountKind.POOL, queue.key, pool.name)), queue),
    )


def _submitters(cache: SchedulerCache) -> dict[str, Counter[str]]:
    """For each queue that counts users: those with jobs, and how many each has waiting."""
    users: dict[str, Counter[str]] = defaultdict(Counter)
    accounts = [(account, 0) for account in cache.now.used]
    for each in cache.pending.classes.values():
        waiting = 0 if each.jobs[0].running else len(each.jobs)
        accounts += [(account, waiting) for account in each.filing.accounts.whole]
    for account, waiting in accounts:
        if isinstance(account, Account) and account.kind is AccountKind.USER:
            users[account.queue][account.name] += waiting
    return users


def _users(context: SchedulingContext, queue: Queue, waiting: Counter[str]) -> list[UserReport]:
    used, spec = context.cache.now, queue.spec
    past = {a.group: n for a, n in context.past_use.items() if a.queue == queue.key and n}
    past = past if spec.fair_share == "user" else {}
    whole = sum(past.values())
    return [
        UserReport(
            name=name,
            running_jobs=used.of(Account(AccountKind.JOB_COUNT, queue.key, name)).get(JOBS, 0),
            waiting_jobs=waiting[name],
            max_running_jobs=spec.user_max_running_jobs,
            capability=format_amounts(spec.user_capability),
            allocated=_shown(used.of(Account(AccountKind.USER, queue.key, name)), queue),
            past_use=round(past.get(name, 0.0) / whole, 4) if whole else None,
        )
        for name in sorted(waiting)
    ]


def _counts(cache: SchedulerCache) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for key, jobs in cache.running.by_queue.items():
        kinds = cache.running.kinds[key].items()
        counts[key]["running_jobs"] = len(jobs)
        counts[key]["running_pods"] = sum(pods * n for kind, n in kinds for _, pods in kind)
    alike = [
        (job_class.jobs[0], len(job_class.jobs)) for job_class in cache.pending.classes.values()
    ]
    alike += [(job, 1) for job in (*cache.holding.values(), *cache.stranded.values())]
    for job, number in alike:
        if job.want:
            tally = counts[job.filing.queue]
            tally["waiting_jobs"] += 0 if job.running else number
            tally["waiting_pods"] += job.want.request.maximum * number
    return counts


def node_reports(cache: SchedulerCache) -> list[NodeReport]:
    jobs: dict[str, set[str]] = defaultdict(set)
    for job in (*cache.running, *cache.leaving.values()):
        for place in (*job.standing.members.values(), *job.standing.leaving.values()):
            jobs[place.node].add(job.key)
    cache.refresh()
    reports = cache.cluster.reports()
    for report in reports:
        report.jobs = sorted(jobs.get(report.name, ()))
    return reports
