"""Marks a rendered pod as one round's member, for the scheduler that the job's mode names."""

import math
from collections.abc import Mapping

from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from activities.payloads import Launch
from activities.rendering import build_hook_pod, build_pod
from activities.rendering.workspace import FileAgent, add_workspace, allow_time_to_save
from muster.manifests.checks.names import is_label_value
from muster.models.job import Job
from muster.values.base import Json
from muster.values.scalars import literal
from scheduler.core.model.plan import Slot
from scheduler.health.silence import HUNG, SILENCE_LIMIT
from scheduler.live.view import ClusterView
from scheduler.protocol import Mode
from scheduler.records.pods import CREATE_BY, GATE, NAME_SUFFIX, ROUND, SCHEDULER_NAME, SLOT
from scheduler.records.record import JobRecord

_QUEUE = "volcano.sh/queue-name"
_PROPAGATOR = TraceContextTextMapPropagator()
_KEEP_NODE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
SCHEDULERS = {
    Mode.MUSTER: SCHEDULER_NAME,
    Mode.NATIVE: "default-scheduler",
    Mode.VOLCANO: "volcano",
}


def slot_of(launch: Launch) -> Slot:
    return Slot(launch.task, launch.slot)


def rendered_pod(
    job: Job,
    launch: Launch,
    attempt: int,
    mode: Mode,
    agent: FileAgent,
    run_limit_at: float | None = None,
) -> Json:
    """A copy whose `metadata` and `spec` are safe to change at their top level."""
    task = job.task(launch.task)
    if launch.hook:
        hook = job.pre_exec if launch.hook == "pre" else job.post_exec
        assert hook
        pod = build_hook_pod(job, task, hook, launch.hook, attempt)
    else:
        pod = build_pod(job, task, launch.index, attempt, run_limit_at)
    if job.has_files:
        add_workspace(pod, job, launch.index, agent, saves=not launch.hook)
    metadata = {**pod["metadata"], "name": launch.pod_name(job.name)}
    metadata["labels"].pop(CREATE_BY, None)  # A template may be a copy of a pod that had it.
    return {**pod, "metadata": metadata, "spec": {**pod["spec"], "schedulerName": SCHEDULERS[mode]}}


def member_pod(
    job: Job,
    launch: Launch,
    attempt: int,
    record: JobRecord,
    agent: FileAgent,
    run_limit_at: float | None = None,
) -> Json:
    pod = rendered_pod(job, launch, attempt, record.mode, agent, run_limit_at)
    metadata, spec = pod["metadata"], pod["spec"]
    metadata["ownerReferences"] = [record.owner_reference()]
    queue = record.raw["spec"]["queue"]
    if is_label_value(queue):
        metadata["labels"] = {**metadata["labels"], _QUEUE: queue}
    metadata["annotations"] = {
        **metadata.get("annotations", {}),
        ROUND: str(record.request.round),
        SLOT: f"{launch.task}/{launch.slot}",
        "scheduling.k8s.io/group-name": record.name,
        "scheduling.volcano.sh/queue-name": queue,
        _QUEUE: queue,
        "volcano.sh/task-spec": f"{launch.hook}-exec" if launch.hook else launch.task,
    }
    for mark in (NAME_SUFFIX, SILENCE_LIMIT, HUNG):  # A template may be a copy of such a pod.
        metadata["annotations"].pop(mark, None)
    if job.silence_limit:
        metadata["annotations"][SILENCE_LIMIT] = str(math.ceil(job.silence_limit))
    if launch.stable_name and launch.suffix:
        metadata["annotations"][NAME_SUFFIX] = launch.suffix
    if record.mode is Mode.MUSTER:
        # The scheduler has placed the pod on the node that it names. Left in the spec, the name
        # would start the pod ahead of its gang.
        spec.pop("nodeName", None)
    elif not spec.get("nodeName"):
        spec["schedulingGates"] = [*spec.get("schedulingGates", ()), {"name": GATE}]
    allow_time_to_save(pod)
    return pod


def scale_down_protection(view: ClusterView, pod: Json) -> dict[str, str]:
    """Annotations that keep an autoscaler from removing the pod's node. Its own values stay."""
    if not view.rules.config.autoscaling:
        return {}
    own = pod["metadata"].get("annotations") or {}
    return {name: value for name, value in _KEEP_NODE.items() if name not in own}


def add_lineage(pod: Json, variables: Mapping[str, str]) -> None:
    """Tell each container the run's time and trace, unless its template sets those variables."""
    own_span: dict[str, str] = {}
    _PROPAGATOR.inject(own_span)  # Empty unless Muster itself traces.
    variables = {**variables, **{key.upper(): value for key, value in own_span.items()}}
    for part in ("initContainers", "containers") if variables else ():
        for container in pod["spec"].get(part, ()):
            added = variables.keys() - {each["name"] for each in container["env"]}
            container["env"][:0] = [
                {"name": n, "value": literal(variables[n])} for n in sorted(added)
            ]


def template_of(pod: Json) -> Json:
    """The template of a pod as the API server returned it, less what Muster put there."""
    metadata = {part: pod["metadata"].get(part, {}) for part in ("labels", "annotations")}
    spec = dict(pod["spec"])
    if gates := [gate for gate in spec.pop("schedulingGates", ()) if gate["name"] != GATE]:
        spec["schedulingGates"] = gates
    return {"metadata": metadata, "spec": spec}
