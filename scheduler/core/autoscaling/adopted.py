"""Which waiting pods of other controllers an autoscaler should add nodes for."""

from copy import copy

from scheduler.core.autoscaling.answers import PATIENCE
from scheduler.core.autoscaling.new_nodes import earmark_nodes
from scheduler.core.framework import Cycle
from scheduler.core.jobs import want_of


def pods_lacking_only_nodes(cycle: Cycle) -> dict[str, int]:
    """By adopted gang, how many pods could run on new nodes, all within the caps and quotas."""
    shared, found = earmark_nodes(cycle), {}
    classes = [c for c in cycle.cache.pending.classes.values() if c.jobs[0].standing.pods_exist]
    for job_class in sorted(classes, key=lambda each: (each.want.surplus, cycle.best_rank(each))):
        first = job_class.jobs[0]
        if first.gang.reservation is not None or first.gang.rules.candidate_nodes is not None:
            continue
        # Nothing says when an autoscaler refuses. A gang that it has not served by now may be one
        # that it cannot, and must not keep the cap from other kinds for ever.
        is_unserved = cycle.now - first.standing.submitted_at > 2 * PATIENCE
        allowance = copy(shared) if is_unserved else shared
        for job in job_class.jobs:
            if (allowed := allowance.take(job, want_of(job).request)) is None:
                break
            found[job.key] = sum(each.pods for each in allowed.wanted)
            if not allowed.costs:
                found |= dict.fromkeys((each.key for each in job_class.jobs), found[job.key])
                break
    return found
