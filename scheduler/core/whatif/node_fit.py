"""Which nodes could take a job's pods, and the dry run of pods that another scheduler places."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from muster.models.advice import Advice, Verdict
from muster.models.reports import NodeCause
from muster.values.base import Json
from scheduler.core.context.context import SchedulingContext, want_of
from scheduler.core.model.gang import Gang
from scheduler.core.model.plan import Standing
from scheduler.core.placement import NodeRestrictions, PlacementRequest, PodShape
from scheduler.core.snapshot import Snapshot
from scheduler.core.whatif.shadow import ShadowScheduler

_INSUFFICIENT = "has insufficient "
_HELD = "is held for a job that waits for its victims to exit"
_NAMES_SHOWN = 5


@dataclass(slots=True)
class Survey:
    good: list[str] = field(default_factory=list)
    """The nodes with room for one pod of some task."""
    bad: dict[str, str] = field(default_factory=dict)
    """The others, each with a cause that is worded to follow its name."""
    capacity: dict[PodShape, int] = field(default_factory=dict)
    """How many pods of each shape would fit, if they were alone."""

    def fields(self) -> dict[str, Any]:
        """Its part of an `Advice`."""
        by_cause = defaultdict(list)
        for node, cause in sorted(self.bad.items()):
            by_cause[cause].append(node)
        causes = [
            NodeCause(cause=cause, count=len(nodes), nodes=nodes[:_NAMES_SHOWN])
            for cause, nodes in sorted(by_cause.items(), key=lambda item: (-len(item[1]), item[0]))
        ]
        bad_nodes = {node: _in_volcanos_words(cause) for node, cause in sorted(self.bad.items())}
        return {"nodes": self.good, "bad_nodes": bad_nodes, "causes": causes}


def survey(
    shadow: ShadowScheduler, context: SchedulingContext, request: PlacementRequest
) -> Survey:
    cluster, found = context.cluster, Survey()
    # A node that suits no task gets the cause of the task with the most pods.
    for ask in sorted(request.asks, key=lambda ask: ask.maximum):
        now, *settled = (cluster.survey(request, ask, w.capacity) for w in context.present)
        bad = {node: _HELD for _, held in settled for nodes in held.values() for node in nodes}
        bad |= {node: cause for cause, nodes in now[1].items() for node in nodes}
        if found.capacity:
            bad = {node: cause for node, cause in bad.items() if node in found.bad}
        found.bad, found.capacity[ask.shape] = bad, now[0]
    found.good = [name for name in shadow.node_names() if name not in found.bad]
    return found


def dry_run_outside(
    shadow: ShadowScheduler, snapshot: Snapshot, gang: Gang, own_pods: Iterable[Json] = ()
) -> Advice:
    """Whether pods that Muster does not place fit the nodes. No queue applies to them."""
    shadow.load(snapshot)
    for pod in own_pods:
        shadow.delete(pod)
    gang = replace(gang, key=f"{gang.key} (dry run)")
    shadow.set_job(gang, Standing(snapshot.now))
    context = SchedulingContext(shadow.cache, snapshot.now)
    context.holds.clear()  # Another scheduler does not see them.
    cluster, capacity = context.cluster, shadow.cache.now.capacity
    request = replace(want_of(shadow.cache.jobs[gang.key]).request, fence=NodeRestrictions())
    nodes = survey(shadow, context, request)
    most = replace(request, asks=tuple(a._replace(minimum=0) for a in request.asks), minimum=1)
    largest = sum(map(len, cluster.place(most, [capacity]) or ()))
    needs = f"It needs {counted(request.minimum, 'pod')}"
    if cluster.fits(request, capacity):
        verdict, reason, message = Verdict.FITS, "Schedulable", f"{needs}, and there is room now."
    elif cluster.fits(request, cluster.empty):
        verdict, reason = Verdict.BUSY, "InsufficientResources"
        message = f"{needs}; there is room for {largest} now."
    else:
        verdict, reason = Verdict.NEVER_FITS, "NeverFits"
        at_best = sum(map(len, cluster.place(most, [cluster.empty]) or ()))
        message = f"{needs}; there is room for {at_best} even in an empty cluster."
    return Advice(
        **nodes.fields(),
        schedulable=verdict is Verdict.FITS,
        verdict=verdict,
        reason=reason,
        message=message,
        size=request.maximum,
        largest_size=largest,
    )


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _in_volcanos_words(cause: str) -> str:
    if cause.startswith(_INSUFFICIENT):
        return f"Insufficient with {cause.removeprefix(_INSUFFICIENT)}"
    return f"Node {cause}"
