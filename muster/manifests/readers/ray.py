"""Reads a RayJob (`ray.io/v1`): a Ray cluster that lasts as long as its entrypoint."""

import json
import math
import shlex
from typing import Any, Literal

from pydantic import Field

from muster.manifests.checks.templates import read_template
from muster.manifests.parsing.decoding import load_documents
from muster.manifests.parsing.limits import MAX_TASKS
from muster.manifests.parsing.problems import FieldError, Reading
from muster.manifests.parsing.values import resolve
from muster.manifests.readers.envelope import is_held, open_manifest
from muster.models.job import Job, Task
from muster.models.policies import Action, Event, Policy
from muster.values.base import Json, Spec
from muster.values.pod_templates import first_container
from muster.values.quantity import parse_quantity
from muster.values.scalars import Count, Positive, Text, literal

_WAIT_FOR_WORKERS = """import ray, time
ray.init(address="auto", logging_level="error")
while sum(node["Alive"] for node in ray.nodes()) < {}: time.sleep(1)"""
_SWITCHES = ("block", "disable-usage-stats", "no-monitor", "no-redirect-output", "verbose")


class _Group(Spec):
    template: Json
    ray_start_params: dict[str, Text] = Field(default_factory=dict)


class _Head(_Group):
    service_type: str | None = None
    head_service: Json | None = None
    enable_ingress: bool | None = None


class _Workers(_Group):
    group_name: Text
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool | None = None
    idle_timeout_seconds: Count | None = None
    scale_strategy: Json | None = None


class _Cluster(Spec):
    head_group_spec: _Head
    worker_group_specs: list[_Workers] = Field(default_factory=list, max_length=MAX_TASKS - 1)
    ray_version: Text | None = None
    enable_in_tree_autoscaling: bool | None = None
    autoscaler_options: Json | None = None
    head_service_annotations: Json | None = None


class _Spec(Spec):
    entrypoint: str = Field(min_length=1)
    ray_cluster_spec: _Cluster
    submission_mode: Literal["K8sJobMode", "HTTPMode", "SidecarMode"] = "K8sJobMode"
    runtime_env_yaml: str = Field(default="", alias="runtimeEnvYAML")
    job_id: Text | None = None
    metadata: dict[str, Text] | None = None
    entrypoint_num_cpus: float | None = None
    entrypoint_num_gpus: float | None = None
    entrypoint_resources: str | None = None
    active_deadline_seconds: Positive | None = None
    backoff_limit: Count = 0
    suspend: bool | None = None
    managed_by: str | None = None
    shutdown_after_job_finishes: bool = False
    ttl_seconds_after_finished: Count | None = None
    deletion_strategy: Any = None
    submitter_pod_template: Json | None = None
    submitter_config: Json | None = None


def read_ray_job(document: Json, reading: Reading) -> Job:
    if isinstance(document.get("spec"), dict) and document["spec"].get("clusterSelector"):
        raise FieldError("spec.clusterSelector", "is not supported; give a rayClusterSpec")
    job, spec = open_manifest(document, _Spec, reading)
    cluster, where = spec.ray_cluster_spec, "spec.rayClusterSpec"
    parameters = {"port": "6379", "dashboard-port": "8265", "dashboard-host": "0.0.0.0"}
    parameters |= cluster.head_group_spec.ray_start_params
    address = f'"$MUSTER_LEADER":{shlex.quote(parameters["port"])}'
    workers = []
    for position, group in enumerate(cluster.worker_group_specs):
        path = f"{where}.workerGroupSpecs[{position}]"
        reading.origins[f"tasks[{position + 1}]"] = path
        task = _task(group.group_name, group, path, reading)
        wanted = min(max(group.replicas, group.min_replicas), group.max_replicas)
        task.replicas = 0 if group.suspend else wanted * (group.num_of_hosts or 1)
        task.policies = [Policy(event=Event.POD_FAILED, action=Action.REPLACE_POD)]
        wait = f"until ray health-check --address {address} >/dev/null 2>&1; do sleep 2; done"
        start = _start(task, {**group.ray_start_params, "block": "true"})
        _set_script(task, f"{wait}\nexec {start} --address={address}")
        workers.append(task)
    reading.origins["tasks[0]"] = f"{where}.headGroupSpec"
    head = _task("head", cluster.head_group_spec, f"{where}.headGroupSpec", reading)
    head.policies = [Policy(event=Event.TASK_COMPLETED, action=Action.COMPLETE_JOB)]
    job.tasks, job.peers = [head, *workers], True
    steps = [
        f"{_start(head, {**parameters, 'block': 'false'})} --head",
        shlex.join(["python", "-c", _WAIT_FOR_WORKERS.format(job.size)]),
        f"{_submit(spec, parameters['dashboard-port'])} -- {spec.entrypoint.strip()}",
    ]
    _set_script(head, " &&\n".join(steps))
    job.max_retry, job.active_deadline = spec.backoff_limit, spec.active_deadline_seconds
    job.hold = is_held(job, spec.suspend)
    _warn_of_ignored(spec, reading)
    return job


def _task(name: str, group: _Group, path: str, reading: Reading) -> Task:
    template = read_template(group.template, f"{path}.template", reading)
    container, pod = first_container(template), template["spec"]
    pod["restartPolicy"] = "Never"
    mounts = container.setdefault("volumeMounts", [])
    if all(mount.get("mountPath") != "/dev/shm" for mount in mounts):  # For Ray's object store.
        mounts.append({"name": "shared-mem", "mountPath": "/dev/shm"})
        volume = {"name": "shared-mem", "emptyDir": {"medium": "Memory"}}
        pod["volumes"] = [*pod.get("volumes", ()), volume]
    return Task(name=name.lower().replace("_", "-"), template=template)


def _start(task: Task, parameters: dict[str, str]) -> str:
    """`ray start`, told the container's size: it would count the whole node's."""
    resources = first_container(task.template).get("resources", {})
    limits = resources.get("limits", {})
    amounts = {
        "num-cpus": limits.get("cpu") or resources.get("requests", {}).get("cpu"),
        "memory": limits.get("memory"),
        "num-gpus": next((count for name, count in limits.items() if name.endswith("gpu")), None),
    }
    sizes = {key: str(math.ceil(parse_quantity(text))) for key, text in amounts.items() if text}
    # KubeRay hands these to a shell as they are, and people quote them for that.
    flags = [
        f"--{key}" if key in _SWITCHES else f"--{key}={value}"
        for key, value in sorted((sizes | parameters).items())
        if key not in _SWITCHES or value.lower() == "true"
    ]
    return " ".join(["ray start", *flags])


def _submit(spec: _Spec, port: str) -> str:
    try:
        environment = resolve(next(iter(load_documents(spec.runtime_env_yaml.encode())), None))
    except FieldError as error:
        raise FieldError("spec.runtimeEnvYAML", str(error)) from None
    options = {
        "address": f"http://127.0.0.1:{port}",
        "runtime-env-json": environment and json.dumps(environment),
        "metadata-json": spec.metadata and json.dumps(spec.metadata),
        "submission-id": spec.job_id,
        "entrypoint-num-cpus": spec.entrypoint_num_cpus,
        "entrypoint-num-gpus": spec.entrypoint_num_gpus,
        "entrypoint-resources": spec.entrypoint_resources,
    }
    return shlex.join(["ray", "job", "submit", *(f"--{k}={v}" for k, v in options.items() if v)])


def _set_script(task: Task, script: str) -> None:
    """As under KubeRay, a container's own command runs first."""
    container = first_container(task.template)
    own = " ".join([*container.pop("command", ()), *container.pop("args", ())])
    if "ray start" in own:
        raise FieldError(f"{task.name}.command", "must not run `ray start`; use rayStartParams")
    first = f"{own} || exit\n" if own else ""
    container["command"] = ["/bin/bash", "-lc", first + literal(f"ulimit -n 65536\n{script}")]


def _warn_of_ignored(spec: _Spec, reading: Reading) -> None:
    cluster, head = spec.ray_cluster_spec, spec.ray_cluster_spec.head_group_spec
    ignored = {
        "rayClusterSpec.enableInTreeAutoscaling": (
            cluster.enable_in_tree_autoscaling,
            "each group keeps its replicas",
        ),
        "rayClusterSpec.headGroupSpec": (
            head.service_type not in (None, "ClusterIP")
            or head.head_service
            or head.enable_ingress,
            "no Service or Ingress is made for the head",
        ),
        "submitterPodTemplate": (spec.submitter_pod_template, "the head submits the entrypoint"),
        "ttlSecondsAfterFinished": (spec.ttl_seconds_after_finished, "the pods end with the job"),
    }
    for field, (used, cause) in ignored.items():
        if used:
            reading.warn(f"spec.{field}", f"is not followed: {cause}")
