"""The cluster as it will be once running jobs have reached their run limits."""

from scheduler.core.accounting import ResourceState
from scheduler.core.cache.projections import EndedJobs, Projection
from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import Entry

_WORTH_KEEPING = 16


def ending_by(context: SchedulingContext, until: float) -> list[Entry]:
    """The jobs whose limits, with their grace periods, free their room between now and then."""
    running = context.cache.running
    return list(running.gone_between(context.now, until)) if running.by_end else []


def any_end_by(context: SchedulingContext, until: float) -> bool:
    running = context.cache.running
    return bool(running.by_end) and any(running.gone_between(context.now, until))


def after_limits(context: SchedulingContext, until: float) -> ResourceState:
    """A copy of the settled state without those jobs."""
    state = context.settled.copy()
    state.release_all([job.running for job in ending_by(context, until) if job.running])
    return state


def long_after_limits(context: SchedulingContext, span: float) -> ResourceState:
    """The same for a span in which many jobs end, from the last pass's answer if there is one."""
    cache, name, until = context.cache, ("limits", span), context.now + span
    projection = cache.projections.take(name, context.cluster)
    if projection is not None and projection.boundary[1] <= until:
        _advance(context, projection, span)
    elif len(ending := ending_by(context, until)) < _WORTH_KEEPING:
        return after_limits(context, until)
    else:
        state = cache.now.copy()
        state.release_all([charge for _, charge in context.departures()])
        state.release_all([job.running for job in ending if job.running])
        ended = EndedJobs.of(job.key for job in ending)
        projection = Projection(state, ended, (0, until), [], context.cluster.allocatable)
    cache.projections.keep(name, projection)
    state = projection.state.copy()
    state.charge_all([*context.holds.values(), *context.stuck()])
    return state


def _advance(context: SchedulingContext, projection: Projection, span: float) -> None:
    cache, now, state = context.cache, context.now, projection.state
    last = projection.boundary[1]
    # Time alone brings jobs into the span, and takes those that outstay their limits out of it.
    for after, until in ((last, now + span), (last - span - 1, now)):
        for each in cache.running.gone_between(after, until):
            projection.changed.setdefault(each.key, each)
    for key, before in projection.changed.items():
        projection.withdraw(before)
        if (job := cache.jobs.get(key)) and job.running:
            if now < job.gone_by <= now + span:
                projection.ended.add(key)
            else:
                state.charge(job.running)
    projection.boundary = (0, now + span)
    projection.caught_up()
