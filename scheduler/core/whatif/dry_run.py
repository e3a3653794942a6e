"""Says what becomes of a job by letting a shadow of the core schedule it."""

from collections import Counter, defaultdict
from dataclasses import replace

from muster.models.advice import PlacedPods, Verdict, Victim
from muster.models.reasons import Phrase, QueueRef, Text, counted
from scheduler.core.accounting import ResourceState
from scheduler.core.autoscaling.allowance import could_run_on_new_nodes
from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import Entry
from scheduler.core.model.gang import Gang
from scheduler.core.model.plan import Hold, Members, Standing
from scheduler.core.model.resources import format_amount, resource_name
from scheduler.core.snapshot import Snapshot
from scheduler.core.whatif.assessment import Assessment
from scheduler.core.whatif.forecast import arriving
from scheduler.core.whatif.node_fit import Survey, survey
from scheduler.core.whatif.shadow import ShadowScheduler


def dry_run(shadow: ShadowScheduler, snapshot: Snapshot, gang: Gang) -> Assessment:
    """What submitting the job now would do. Its key must be new to the snapshot."""
    shadow.load(snapshot)
    # The leader decides on earlier jobs before this one reaches it.
    if shadow.settle(snapshot.now):
        snapshot = shadow.snapshot(snapshot.now)
    return _assess(shadow, snapshot, gang, arriving(snapshot))


def advise(shadow: ShadowScheduler, snapshot: Snapshot, key: str) -> Assessment:
    """The same for a job in the snapshot. One that is held is judged as if it were released."""
    shadow.load(snapshot)
    gang, standing = snapshot.jobs[key]
    job = shadow.cache.jobs[key]
    if standing.members and (job.want is None or job.want.surplus):
        explanation = shadow.explain(key, snapshot.now)
        return Assessment(
            **_nodes_for(shadow, snapshot, gang).fields(),
            schedulable=True,
            verdict=Verdict.PLACED,
            reason=explanation.reason,
            message=explanation.message,
            placement=_placement(standing.members),
            size=_size(gang),
            queue=explanation.queue,
        )
    return _assess(shadow, snapshot, gang, replace(standing, eligible=True))


def _assess(
    shadow: ShadowScheduler, snapshot: Snapshot, gang: Gang, standing: Standing
) -> Assessment:
    nodes = _nodes_for(shadow, snapshot, gang)
    shadow.set_job(gang, standing)
    holds = [each for each in shadow.settle(snapshot.now) if isinstance(each, Hold)]
    job, explanation = shadow.cache.jobs[gang.key], shadow.explain(gang.key, snapshot.now)
    members, hold = job.standing.members, job.standing.hold
    advice = Assessment(
        **nodes.fields(),
        schedulable=False,
        verdict=Verdict.BUSY,
        reason=explanation.reason,
        message=explanation.message,
        size=_size(gang),
        queue=explanation.queue,
        position=explanation.position,
    )
    if len(members) > len(standing.members):
        advice.schedulable, advice.verdict, advice.reason = True, Verdict.FITS, "Schedulable"
        advice.placement, advice.largest_size = _placement(members), len(members)
        where = counted(len({place.node for place in members.values()}), "node")
        part = f" of its {advice.size}" if len(members) < _size(gang) else ""
        advice.message = f"There is room now for {counted(len(members), 'pod')}{part}, on {where}."
        return advice
    if hold:
        advice.verdict, advice.placement = Verdict.PREEMPTS, _placement(hold)
        advice.preempts = [
            Victim(job=eviction.job, pods=len(eviction.slots), reason=eviction.reason)
            for each in holds
            if each.job == gang.key
            for eviction in each.evictions
        ]
    else:
        context = SchedulingContext(shadow.cache, snapshot.now)
        unchecked = explanation.reason == "PluginFailed"
        advice.verdict = Verdict.HELD if unchecked else _kind_of_wait(context, job)
        if advice.verdict is Verdict.BUSY and context.cache.pending.class_of(job):
            advice.notes = [*_share_note(context, job), *_fair_share_note(context, job)]
    if standing.demand is None and not (standing.members or standing.leaving):
        advice.largest_size = _largest_size(shadow, snapshot, gang, standing, nodes)
    return advice


def _nodes_for(shadow: ShadowScheduler, snapshot: Snapshot, gang: Gang) -> Survey:
    """Leaves the job in the shadow as a new arrival, so that its own room counts as free."""
    shadow.set_job(gang, Standing(snapshot.now))
    context, job = SchedulingContext(shadow.cache, snapshot.now), shadow.cache.jobs[gang.key]
    if job.want is None:
        return Survey()
    request = None if job.filing.problem else context.request(job)
    return survey(shadow, context, request or job.want.request)


def _kind_of_wait(context: SchedulingContext, job: Entry) -> Verdict:
    if job.want is None:
        return Verdict.BUSY
    if job.filing.problem:
        return Verdict.HELD
    if not context.fits(job, job.want.request, ResourceState({}, context.cluster.empty)):
        return Verdict.BUSY if could_run_on_new_nodes(context, job) else Verdict.NEVER_FITS
    if context.request(job) is None:
        window = context.cache.policies.reservations[job.gang.reservation or ""]
        return Verdict.HELD if context.now < window.start else Verdict.NEVER_FITS
    return Verdict.BUSY


def _largest_size(
    shadow: ShadowScheduler, snapshot: Snapshot, gang: Gang, standing: Standing, nodes: Survey
) -> int:
    """The most pods that start now, and evict nobody, if its biggest task is made smaller."""
    biggest = max(gang.tasks, key=lambda task: task.replicas)
    others = sum(task.minimum for task in gang.tasks if task is not biggest)
    peaceful = gang.preemption.model_copy(update={"may_preempt": False})
    fits, too_many = 0, min(biggest.replicas, nodes.capacity.get(biggest.shape, 0) + 1)
    largest, replicas = 0, too_many - 1
    while fits < replicas:
        smaller = biggest._replace(replicas=replicas, minimum=replicas)
        tasks = tuple(smaller if task is biggest else task for task in gang.tasks)
        shadow.load(snapshot)
        shadow.set_job(
            replace(gang, tasks=tasks, minimum=others + replicas, preemption=peaceful),
            replace(standing, minimum=None, hold={}, hold_since=None),
        )
        shadow.settle(snapshot.now)
        if started := len(shadow.standing(gang.key).members):
            fits, largest = replicas, started
        else:
            too_many = replicas
        replicas = (fits + too_many) // 2
    return largest


def _share_note(context: SchedulingContext, job: Entry) -> list[Text]:
    if not context.contested:
        return []
    queue = context.queue_of(job)
    used, share = queue.usage(context.settled), context.shares.deserved[queue]
    notes: list[Text] = [
        Phrase(
            "{queue} uses {used} {name} against a share of {share}, "
            "so queues below their shares go first.",
            queue=QueueRef(queue.key, capital=True),
            used=format_amount(name, used[name]),
            name=resource_name(name),
            share=format_amount(name, int(share.get(name, 0))),
        )
        for name in sorted(context.shares.above(queue, context.settled))
        if name in used
    ]
    return notes[:1]


def _fair_share_note(context: SchedulingContext, job: Entry) -> list[Text]:
    own, rank = job.filing.group, context.rank(job)
    if own is None:
        return []
    groups, overtaking = {own, *context.past_use}, 0
    for other in context.cache.jobs.values():
        if (group := other.filing.group) and group.queue == own.queue:
            groups.add(group)
            overtaking += bool(
                context.cache.pending.class_of(other)
                and not other.running
                and context.use_of(group) < context.use_of(own)
                and context.rank(other) < rank
            )
    if not overtaking:
        return []
    whole = sum(context.use_of(group) for group in groups if group.queue == own.queue)
    return [
        f"Fair share: {own.group} has had {context.use_of(own) / whole:.0%} of the queue's recent "
        f"use, and waits behind {counted(overtaking, 'job')} of groups that have had less."
    ]


def _placement(members: Members) -> list[PlacedPods]:
    counts = Counter((slot.task, place.node) for slot, place in members.items())
    gpus: dict[tuple[str, str], set[int]] = defaultdict(set)
    for slot, place in members.items():
        gpus[slot.task, place.node].update(place.gpus)
    return [
        PlacedPods(task=task, node=node, pods=pods, gpus=sorted(gpus[task, node]) or None)
        for (task, node), pods in sorted(counts.items())
    ]


def _size(gang: Gang) -> int:
    return sum(task.replicas for task in gang.tasks)
