"""The mixed nodes and pods of the core's benchmarks. Every call gives the same ones."""

from dataclasses import replace
from typing import NamedTuple

from muster.models.job import Job
from muster.values.base import Json
from scheduler.core import Gang, Place, Scheduler, Slot, Standing, gang_of

_GPU = "nvidia.com/gpu"
_POOL = "example.com/pool"


class Machine(NamedTuple):
    pool: str
    cpu: int
    gibibytes: int
    gpus: int = 0


_MACHINES = (
    Machine("general", 16, 64),
    Machine("general", 32, 128),
    Machine("general", 64, 256),
    Machine("memory", 32, 512),
    Machine("gpu", 64, 512, 8),
)
SHAPES = 24


def machine(number: int) -> Machine:
    return _MACHINES[number % len(_MACHINES)]


def node(number: int) -> Json:
    kind, name = machine(number), f"node-{number}"
    room = {"cpu": str(kind.cpu), "memory": f"{kind.gibibytes}Gi", "pods": "110"}
    room |= {_GPU: str(kind.gpus)} if kind.gpus else {}
    labels = {
        "kubernetes.io/hostname": name,
        "topology.kubernetes.io/zone": f"zone-{number % 3}",
        _POOL: kind.pool,
    }
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": _GPU, "effect": "NoSchedule"}] if kind.gpus else []},
        "status": {"capacity": room, "allocatable": room, "conditions": ready},
    }


def pod_spec(cpu: str, memory: str, gpus: int = 0, **fields: object) -> Json:
    resources = {"requests": {"cpu": cpu, "memory": memory}}
    resources |= {"limits": {_GPU: str(gpus)}} if gpus else {}
    container = {"name": "main", "image": "busybox", "resources": resources}
    return {"containers": [container], "restartPolicy": "Never", **fields}


def mixed_spec(number: int) -> Json:
    """One of `SHAPES`. A sixth each want GPUs, a pool and a zone."""
    cpu, memory = ("500m", "1", "2", "4")[number // 6 % 4], f"{1 + number % SHAPES}Gi"
    match number % 6:
        case 0:
            return pod_spec(cpu, memory, 1, tolerations=[{"key": _GPU, "operator": "Exists"}])
        case 1:
            return pod_spec(cpu, memory, nodeSelector={_POOL: "memory"})
        case 2:
            return pod_spec(cpu, memory, nodeSelector={"topology.kubernetes.io/zone": "zone-1"})
    return pod_spec(cpu, memory)


def gang(name: str, pods: int, spec: Json, **fields: object) -> Gang:
    task = {"name": "main", "replicas": pods, "template": {"spec": spec}}
    return gang_of(Job.model_validate({"name": name, "tasks": [task], **fields}))


def renamed(original: Gang, name: str) -> Gang:
    return replace(original, name=name, key=f"{original.namespace}/{name}")


def core_with(nodes: int) -> Scheduler:
    core = Scheduler()
    for number in range(nodes):
        core.apply(node(number))
    return core


def running_on(numbers: list[int], since: float) -> Standing:
    members = {Slot("main", n): Place(f"node-{number}") for n, number in enumerate(numbers)}
    return Standing(since, members=members, started_at=since)
