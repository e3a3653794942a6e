"""Which nodes could take a job's pods, and the dry run of pods that another scheduler places."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from muster.models.advice import Verdict
from muster.models.reasons import counted
from muster.values.base import Json
from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import want_of
from scheduler.core.model.gang import Gang
from scheduler.core.model.objection import Objection, is_, node_causes
from scheduler.core.model.plan import Standing
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.placement import NodeRestrictions, PlacementRequest
from scheduler.core.snapshot import Snapshot
from scheduler.core.whatif.assessment import Assessment
from scheduler.core.whatif.shadow import ShadowScheduler

_HELD = is_("held for a job that waits for its victims to exit")


@dataclass(slots=True)
class Survey:
    """Which nodes could take one of a job's pods now."""

    good: list[str] = field(default_factory=list)
    """The nodes with room for one pod of some task."""
    bad: dict[str, Objection] = field(default_factory=dict)
    """The others, each with its cause."""
    capacity: dict[PodShape, int] = field(default_factory=dict)
    """How many pods of each shape would fit, if they were alone."""

    def fields(self) -> dict[str, Any]:
        """Its part of an `Assessment`."""
        by_cause = defaultdict(list)
        for node, cause in sorted(self.bad.items()):
            by_cause[cause].append(node)
        bad_nodes = {node: _in_volcanos_words(cause) for node, cause in sorted(self.bad.items())}
        return {"nodes": self.good, "bad_nodes": bad_nodes, "causes": node_causes(by_cause)}


def survey(
    shadow: ShadowScheduler, context: SchedulingContext, request: PlacementRequest
) -> Survey:
    cluster, found = context.cluster, Survey()
    # A node that suits no task gets the cause of the task with the most pods.
    for task_request in sorted(request.tasks, key=lambda task_request: task_request.maximum):
        now, *settled = (
            cluster.placer.survey(request, task_request, w.capacity) for w in context.present
        )
        bad = {node: _HELD for _, held in settled for nodes in held.values() for node in nodes}
        bad |= {node: cause for cause, nodes in now[1].items() for node in nodes}
        if found.capacity:
            bad = {node: cause for node, cause in bad.items() if node in found.bad}
        found.bad, found.capacity[task_request.shape] = bad, now[0]
    found.good = [name for name in shadow.node_names() if name not in found.bad]
    return found


def dry_run_outside(
    shadow: ShadowScheduler, snapshot: Snapshot, gang: Gang, own_pods: Iterable[Json] = ()
) -> Assessment:
    """Whether pods that Muster does not place fit the nodes. No queue applies to them."""
    shadow.load(snapshot)
    for pod in own_pods:
        shadow.delete(pod)
    gang = replace(gang, key=f"{gang.key} (dry run)")
    shadow.set_job(gang, Standing(snapshot.now))
    context = SchedulingContext(shadow.cache, snapshot.now)
    context.holds.clear()  # Another scheduler does not see them.
    cluster, capacity = context.cluster, shadow.cache.now.capacity
    request = replace(want_of(shadow.cache.jobs[gang.key]).request, restrictions=NodeRestrictions())
    nodes = survey(shadow, context, request)
    most = replace(request, tasks=tuple(a._replace(minimum=0) for a in request.tasks), minimum=1)
    largest = sum(map(len, cluster.placer.place(most, [capacity]) or ()))
    needs = f"It needs {counted(request.minimum, 'pod')}"
    if cluster.placer.fits(request, capacity):
        verdict, reason, message = Verdict.FITS, "Schedulable", f"{needs}, and there is room now."
    elif cluster.placer.fits(request, cluster.empty):
        verdict, reason = Verdict.BUSY, "InsufficientResources"
        message = f"{needs}; there is room for {largest} now."
    elif any(cause.failed for cause in nodes.bad.values()):
        verdict, reason = Verdict.HELD, "PluginFailed"
        message = f"{needs}; a plugin failed on nodes that might take them."
    else:
        verdict, reason = Verdict.NEVER_FITS, "NeverFits"
        at_best = sum(map(len, cluster.placer.place(most, [cluster.empty]) or ()))
        message = f"{needs}; there is room for {at_best} even in an empty cluster."
    return Assessment(
        **nodes.fields(),
        schedulable=verdict is Verdict.FITS,
        verdict=verdict,
        reason=reason,
        message=message,
        size=request.maximum,
        largest_size=largest,
    )


def _in_volcanos_words(cause: Objection) -> str:
    return f"Insufficient with {cause.resource}" if cause.resource else f"Node {cause.singular}"
