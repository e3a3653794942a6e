"""One scheduling pass: take up holds, give each job its turn, then share out what is left."""

import math
from collections.abc import Sequence

from scheduler.core.actions.allocate import start
from scheduler.core.actions.take_up import take_up_challenged, take_up_holds
from scheduler.core.autoscaling.new_nodes import take_up_new_nodes
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.cache.usage import dominant_share
from scheduler.core.context.job_iterator import JobIterator, Turn
from scheduler.core.framework import Action, Cycle
from scheduler.core.model.plan import Plan
from scheduler.core.policy.accounts import GroupAccount
from scheduler.core.preemption.draining import claims_room, drain_for, urgent_jobs


def run_cycle(cache: SchedulerCache, actions: Sequence[Action], now: float) -> Plan:
    cycle = Cycle(cache, now)
    challenged = take_up_holds(cycle)
    if cache.config.autoscaling:
        take_up_new_nodes(cycle)
    _requeue(cycle)
    _drain(cycle, actions)
    _give_turns(cycle, actions)
    take_up_challenged(cycle, challenged)
    _lend_the_rest(cycle)
    _record_use(cycle)
    _set_timer(cycle)
    return cycle.close()


def _requeue(cycle: Cycle) -> None:
    """Have the blocked jobs tried again that the changes since the last pass could help."""
    cache = cycle.cache

    def overuse() -> object:
        if not cycle.any_above_share:
            return None
        return [(cycle.settled.of(q.key), share) for q, share in cycle.shares.deserved.items()]

    room_is_lent = bool(cache.backfilled or cache.policies.reservations or cache.holding)
    cache.unschedulable.requeue(cycle.now, overuse, room_is_lent=room_is_lent)


def _drain(cycle: Cycle, actions: Sequence[Action]) -> None:
    """An urgent job that waits for run limits has the first claim on the room that comes free."""
    cache, unschedulable = cycle.cache, cycle.cache.unschedulable
    for job in urgent_jobs(cycle):
        job_class = cache.pending.class_of(job)
        if (
            job_class
            and unschedulable.drains(job_class)
            and not unschedulable.is_blocked(job_class)
            and claims_room(cycle, job, job_class.want.request)
        ):
            _give_turn(cycle, actions, Turn(job, job_class, early=True))
        drain_for(cycle, job)
    closed = frozenset((node, each.priority) for each in cycle.drains for node in each.nodes)
    if unschedulable.note_drained(closed):
        cycle.wake(cycle.now)


def _give_turn(cycle: Cycle, actions: Sequence[Action], turn: Turn) -> None:
    turn.served = any(action.attempt(cycle, turn) for action in actions)
    turn.failure.no_victims = not (turn.served or turn.backfill)
    cycle.cache.unschedulable.record(turn.job_class, turn.failure)


def _give_turns(cycle: Cycle, actions: Sequence[Action]) -> None:
    unschedulable = cycle.cache.unschedulable
    if not (active := unschedulable.active()):
        return
    turns = JobIterator(cycle, active, unschedulable.blocked())
    for turn in turns:
        _give_turn(cycle, actions, turn)
        more_to_try = turn.served or turn.shorter_than is not None or cycle.borrowers
        if turns.only_blocked_remain and not more_to_try:
            return


def _lend_the_rest(cycle: Cycle) -> None:
    for key in cycle.borrowers:
        job = cycle.cache.jobs[key]
        job_class = cycle.cache.pending.class_of(job)
        if job_class and job.running and (request := cycle.request(job)):
            start(cycle, turn := Turn(job, job_class), request)
            cycle.cache.unschedulable.record(job_class, turn.failure)


def _record_use(cycle: Cycle) -> None:
    past_use, whole = cycle.cache.past_use, cycle.cluster.allocatable
    past_use.values, past_use.updated_at = cycle.past_use, cycle.now
    past_use.rates = {
        account: dominant_share(amounts, whole)
        for account, amounts in cycle.cache.now.used.items()
        if isinstance(account, GroupAccount)
    }


def _set_timer(cycle: Cycle) -> None:
    """Ask for a pass when time alone could next change a decision."""
    cache = cycle.cache
    timers = [deadline for deadline, _ in cycle.departures()]
    timers += [t for r in cache.policies.reservations.values() for t in (r.start, r.end)]
    for key in list(cache.backfilled):
        if (job := cache.jobs.get(key)) and job.running:
            timers.append(job.started_at + job.length)
        else:
            del cache.backfilled[key]
    cache.unschedulable.expire_at(min((t for t in timers if t > cycle.now), default=math.inf))
    if cache.pending.classes or cache.holding:
        cycle.wake(min(cache.unschedulable.next_retry(), cycle.cluster.next_filter_retry))
    if cache.pending.classes and cycle.grants and _grants_may_help(cycle):
        cycle.wake(cycle.now)


def _grants_may_help(cycle: Cycle) -> bool:
    """Whether this pass's grants could let a waiting job start or evict in another pass.

    They may have put a queue above its share, moved a reserved start, or placed a pod that a
    waiting job's affinity needs.
    """
    cache, made = cycle.cache, cycle.reserved_starts.made
    growing = (cache.pending.class_of(cache.jobs[key]) for key in cycle.grants)
    return (
        cycle.contested
        or len(made) > 1
        or any(each.want.request.needs_other_pods for each in cache.pending.classes.values())
        or any(reserved.start == math.inf for reserved in made)
        or any(each and not cache.unschedulable.is_blocked(each) for each in growing)
    )
