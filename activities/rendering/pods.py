"""Builds a job's pods from its templates."""

from typing import Literal

from activities.rendering import peers
from activities.rendering.companions import claim_name
from activities.rendering.draft import PodDraft
from activities.rendering.plugins import PLUGINS
from activities.rendering.supervisor import supervise
from muster.manifests.checks.plugins import plugin_options
from muster.models.controls import Hook
from muster.models.job import Job, Task
from muster.models.secret_env import secret_name
from muster.values.base import Json
from muster.values.pod_templates import pod_deadline

_NOT_FOR_HOOKS = ("args", "ports", "lifecycle", "livenessProbe", "readinessProbe", "startupProbe")


def build_pod(
    job: Job, task: Task, index: int, attempt: int, run_limit_at: float | None = None
) -> Json:
    """The pod for one index of a task, named `<job>-<task>-<index>`."""
    pod = PodDraft(job, task, index)
    _add_basics(pod, task.name, attempt)
    pod.export(
        MUSTER_RANK=peers.rank(job, task, index),
        MUSTER_WORLD_SIZE=peers.world_size(job),
        JOB_COMPLETION_INDEX=index,
    )
    if task.topology and (partition := task.topology.partition):
        pod.labels["volcano.sh/partition-id"] = str(index // partition.size)
    if job.has_peers:
        _add_peers(pod)
    if job.sweep:
        for name, value in job.sweep.parameters_of(index).items():
            pod.export(**{name: value})
        if job.run_limit:
            pod.spec["activeDeadlineSeconds"] = pod_deadline(pod.spec, job.run_limit)
    for name, options in plugin_options(job).items():
        PLUGINS[name](pod, options)
    supervise(pod, run_limit_at)
    return pod.finish(f"{job.name}-{task.name}-{index}")


def build_hook_pod(
    job: Job, task: Task, hook: Hook, stage: Literal["pre", "post"], attempt: int
) -> Json:
    """The task's pod cut down to its first container, which runs the hook's command once."""
    pod = PodDraft(job, task, 0)
    first = pod.spec["containers"][0]
    container = {field: value for field, value in first.items() if field not in _NOT_FOR_HOOKS}
    container["command"] = list(hook.command)
    if hook.image:
        container["image"] = hook.image
    for field in ("initContainers", "hostname", "subdomain", "readinessGates"):
        pod.spec.pop(field, None)
    pod.spec |= {"containers": [container], "restartPolicy": "Never"}
    _add_basics(pod, f"{stage}-exec", attempt)
    if "lsf" in (job.plugins or ()):
        PLUGINS["lsf"](pod, {})
    return pod.finish(f"{job.name}-{stage}")


def _add_basics(pod: PodDraft, task_name: str, attempt: int) -> None:
    job, index = pod.job, str(pod.index)
    pod.labels |= {
        "muster.sh/job": job.name,
        "muster.sh/task": task_name,
        "muster.sh/index": index,
        # Selectors and field references written for Volcano keep working.
        "volcano.sh/job-name": job.name,
        "volcano.sh/job-namespace": job.namespace,
    }
    for marks in (pod.labels, pod.annotations):
        marks |= {"volcano.sh/task-spec": task_name, "volcano.sh/task-index": index}
    pod.annotations["volcano.sh/job-name"] = job.name
    pod.spec.setdefault("restartPolicy", "Never")
    if job.priority_class_name and not pod.spec.get("priorityClassName"):
        pod.spec["priorityClassName"] = job.priority_class_name
    for name in job.secret_env or ():
        reference = {"name": secret_name(job.name), "key": name}
        pod.export_raw(name, valueFrom={"secretKeyRef": reference})
    pod.export(
        MUSTER_JOB=job.name,
        MUSTER_NAMESPACE=job.namespace,
        MUSTER_TASK=task_name,
        MUSTER_INDEX=index,
        MUSTER_ATTEMPT=attempt,
    )
    for position, volume in enumerate(job.volumes or ()):
        claim = claim_name(job, position)
        source = {"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}}
        pod.mount(f"muster-volume-{position}", source, volume.mount_path)


def _add_peers(pod: PodDraft) -> None:
    job = pod.job
    pod.labels |= peers.service_selector(job)
    # A dry run may ask for index 0 of a task that has no replicas.
    for host in peers.hosts(job, pod.task)[pod.index : pod.index + 1]:
        pod.spec["hostname"], _, pod.spec["subdomain"] = host.partition(".")
    if pod.spec.get("hostNetwork"):
        pod.spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    by_task = [peers.hosts(job, task) for task in job.tasks]
    pod.export(
        MUSTER_LEADER=next(hosts[0] for hosts in by_task if hosts),
        MUSTER_TASKS=",".join(f"{task.name}={task.total}" for task in job.tasks),
    )
    if peers.world_size(job) <= peers.MAX_INLINE_PEERS:
        pod.export(MUSTER_PEERS=",".join(host for hosts in by_task for host in hosts))
