"""Reports on queues and nodes."""

from collections import Counter, defaultdict

from muster.models.reports import NodeReport, QueueReport
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.context.context import SchedulingContext
from scheduler.core.model.resources import format_amounts
from scheduler.core.policy.queues import ROOT


def queue_reports(context: SchedulingContext) -> list[QueueReport]:
    cache, shares = context.cache, context.shares
    counts = _counts(cache)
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
            allocated=format_amounts(used),
            requested=format_amounts(queue.usage(shares.demand)),
            share=round(max((used.get(r, 0) / n for r, n in deserved.items()), default=0.0), 4),
            warnings=queue.warnings or None,
        )
        reports.append(report.model_copy(update=tally))
    for key in sorted(counts.keys() - tree.queues.keys()):
        report = QueueReport(name=key, state="Missing", allocated=format_amounts(cache.now.of(key)))
        reports.append(report.model_copy(update=counts[key]))
    return reports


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
    reports = cache.cluster.reports()
    for report in reports:
        report.jobs = sorted(jobs.get(report.name, ()))
    return reports
