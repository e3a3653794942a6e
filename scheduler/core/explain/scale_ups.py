"""Says where a job that lacks room stands with the autoscaler."""

from muster.models.reasons import Explanation, Phrase, Text, TimeSpan, counted, sentences
from scheduler.core.autoscaling.allowance import ScaleUpAllowance, may_ask
from scheduler.core.autoscaling.requests import MOST_REQUESTS, back_off_of, lacks_nodes
from scheduler.core.context.limits import Headroom
from scheduler.core.explain.limits import short_of
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.scale_up import ScaleUpPhase

WAITING_FOR_NODES, NODES_UNAVAILABLE = "WaitingForNodes", "NodesUnavailable"
_FOR_WANT_OF_ROOM = ("NeverFits", "InsufficientResources")
_BOOKED = "Jobs that wait for new nodes count as running."


def with_autoscaler(
    cycle: Cycle, job: Entry, allowance: ScaleUpAllowance, plain: Explanation
) -> Explanation:
    """`plain` is why it would wait in a cluster that cannot grow."""
    if not may_ask(cycle, job):
        if plain.reason in _FOR_WANT_OF_ROOM and (why := _why_not_asked(job)):
            plain.message = sentences(plain.message, f"The autoscaler is not asked, as {why}.")
        return plain
    request, scale_up = want_of(job).request, job.standing.scale_up
    is_open = scale_up is not None and scale_up.is_open
    if not is_open and isinstance(limit := allowance.check(job, request), Headroom):
        if plain.reason in _FOR_WANT_OF_ROOM:  # The limit is why it does not ask for nodes.
            plain = short_of(cycle, job, request, limit)
        if plain.reason == limit.reason and ScaleUpAllowance(cycle).check(job, request) != limit:
            plain.message = sentences(plain.message, _BOOKED)
        return plain
    if plain.reason not in _FOR_WANT_OF_ROOM:
        return plain
    reason = WAITING_FOR_NODES
    message: Text
    if scale_up and is_open:
        agreed = scale_up.phase is ScaleUpPhase.PROVISIONING
        message = Phrase(
            "The autoscaler {state} nodes for {pods}{words}.",
            state="is adding" if agreed else "has been asked for",
            pods=counted(sum(scale_up.pods.values()), "pod"),
            words=f": {scale_up.message.rstrip('.')}" if scale_up.message else "",
        )
    elif pause := back_off_of(cycle, job):
        reason = NODES_UNAVAILABLE
        message = Phrase(
            "The autoscaler gave no nodes for {pods}: {words}. Muster asks again in {wait}.",
            pods=counted(sum(pause.pods.values()), "pod"),
            words=pause.message.rstrip(".") or "it did not say why",
            wait=TimeSpan(pause.until - cycle.now),
        )
    elif lacks_nodes(cycle, job):
        message = (
            f"It is in line to ask the autoscaler for nodes, as up to {MOST_REQUESTS} jobs do "
            "at once."
        )
    else:
        return plain
    plain.reason, plain.message = reason, sentences(message, plain.message)
    return plain


def _why_not_asked(job: Entry) -> str | None:
    if job.standing.pods_exist:
        return None
    shapes = [task.shape for task in want_of(job).tasks]
    if any(shape.devices for shape in shapes):
        return "Muster cannot describe resource claims to it"
    if any(shape.gpus for shape in shapes):
        return "it knows nothing of muster.sh/gpu"
    return "the job could use no new node"
