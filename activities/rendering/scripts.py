"""What the pods of an LSF or Slurm job get: that system's variables, and its launchers."""

import base64
import secrets
from functools import cache, lru_cache
from importlib.resources import files
from itertools import groupby, pairwise

from activities.rendering import peers
from activities.rendering.draft import PodDraft
from muster.manifests.checks.plugins import Options
from muster.models.job import Job
from muster.values.base import Json
from muster.values.quantity import parse_quantity
from muster.values.ranges import parse_ranges

_TOOLS = "/opt/muster-tools"
_AGENT_PORT = 16322
_LAUNCHERS = {"lsf": ("blaunch", "jsrun"), "slurm": ("srun", "scontrol")}
_MOST_LISTED_SLOTS = 512
"""LSF too leaves LSB_HOSTS out of a large job."""
_GPUS = ("nvidia.com/gpu", "amd.com/gpu")


def lsf(pod: PodDraft, options: Options) -> None:
    job, hosts = pod.job, _hosts(pod.job, options)
    pod.labels |= {k: v for k, v in (job.labels or {}).items() if k.startswith("lsf.ibm.com/")}
    pod.labels["lsf.ibm.com/jobId"] = number = str(job.number or job.name)
    slots = sum(hosts.values()) or peers.world_size(job)
    pod.export(
        LSB_JOBID=number,
        LSB_JOBNAME=job.title or job.name,
        LSB_TASKID=peers.rank(job, pod.task, pod.index),
        LSB_JOBINDEX=pod.index if job.sweep else 0,
        LSB_DJOB_NUMPROC=slots,
    )
    if not (hosts and _allocate(pod, hosts, "LSB_QUEUE")):
        return
    pod.export(
        LSB_BATCH_JID=f"{number}[{pod.index}]" if job.sweep else number,
        LSB_PROJECT_NAME=(job.annotations or {}).get("lsf.ibm.com/project", "default"),
        LSB_MAX_NUM_PROCESSORS=slots,
        LSB_MCPU_HOSTS=" ".join(f"{host} {count}" for host, count in hosts.items()),
    )
    if slots <= _MOST_LISTED_SLOTS:
        pod.export(LSB_HOSTS=" ".join(host for host, count in hosts.items() for _ in range(count)))
    if job.sweep:
        _, last, step, _ = _array(job.sweep.indexes or "0")
        pod.export(LSB_JOBINDEX_END=last, LSB_JOBINDEX_STEP=step)


def slurm(pod: PodDraft, options: Options) -> None:
    job, hosts = pod.job, _hosts(pod.job, options)
    number = job.number or job.name
    own = f"{number}{pod.index:06}" if job.sweep else number  # Scripts name scratch folders by it.
    pod.export(SLURM_JOB_ID=own, SLURM_JOBID=own, SLURM_JOB_NAME=job.title or job.name)
    if not (hosts and _allocate(pod, hosts, "SLURM_JOB_PARTITION")):
        return
    names = ",".join(hosts)
    cpus = [_requested(task.template, "cpu") for task in job.tasks for _ in range(task.total)]
    pod.export(
        SLURM_CLUSTER_NAME="muster",
        SLURM_JOB_NODELIST=names,
        SLURM_NODELIST=names,
        SLURM_JOB_NUM_NODES=len(hosts),
        SLURM_NNODES=len(hosts),
        SLURM_TASKS_PER_NODE=_run_lengths(list(hosts.values())),
        SLURM_JOB_CPUS_PER_NODE=_run_lengths(cpus[: len(hosts)]),
        SLURM_CPUS_ON_NODE=cpus[0],
        SLURMD_NODENAME=next(iter(hosts)),
        SLURM_NODEID=0,
        SLURM_PROCID=0,
        SLURM_LOCALID=0,
    )
    assigned = pod.annotations.get("muster.sh/gpu")
    if gpus := assigned or sum(_requested(pod.task.template, name, "limits") for name in _GPUS):
        pod.export(SLURM_GPUS_ON_NODE=gpus)
    if job.sweep:
        first, last, step, count = _array(job.sweep.indexes or "0")
        pod.export(
            SLURM_ARRAY_JOB_ID=number,
            SLURM_ARRAY_TASK_ID=pod.index,
            SLURM_ARRAY_TASK_MIN=first,
            SLURM_ARRAY_TASK_MAX=last,
            SLURM_ARRAY_TASK_STEP=step,
            SLURM_ARRAY_TASK_COUNT=count,
        )


def tool_files(job: Job) -> dict[str, str]:
    """The ConfigMap that is mounted at `_TOOLS`."""
    launchers = (name for system in job.plugins or () for name in _LAUNCHERS.get(system, ()))
    commands = dict.fromkeys((*launchers, "muster-rsh", "muster-agent"), _tool("command.sh"))
    sources = ("allocation.sh", "path.sh", "launchers.py", "remote.py")
    return commands | {name: _tool(name) for name in sources}


def agent_secret() -> dict[str, str]:
    return {"key": base64.b64encode(secrets.token_hex(32).encode()).decode()}


def _hosts(job: Job, options: Options) -> dict[str, int]:
    """Each host's slots. Empty where every pod runs the command, as under `bsub -app`."""
    slots = [int(count) for count in options.get("slots", "").split(",") if count]
    if not (slots and job.has_peers):
        return {"localhost": slots[0]} if slots else {}
    by_task = zip(job.tasks, slots, strict=True)
    return {host: count for task, count in by_task for host in peers.hosts(job, task)}


def _allocate(pod: PodDraft, hosts: dict[str, int], queue_variable: str) -> bool:
    """Returns whether this pod is the one that runs the script."""
    job = pod.job
    pod.mount(
        "muster-tools", {"configMap": {"name": f"{job.name}-tools", "defaultMode": 0o555}}, _TOOLS
    )
    pod.export(MUSTER_TOOLS=_TOOLS)
    queue = "metadata.annotations['volcano.sh/queue-name']"
    pod.export_raw(queue_variable, valueFrom={"fieldRef": {"fieldPath": queue}})
    if len(hosts) > 1:
        key = {"name": f"{job.name}-agent", "key": "key"}
        pod.export(MUSTER_AGENT_PORT=_AGENT_PORT)
        pod.export_raw("MUSTER_AGENT_KEY", valueFrom={"secretKeyRef": key})
        pod.export_raw("MUSTER_POD_IP", valueFrom={"fieldRef": {"fieldPath": "status.podIP"}})
    if pod.task.name != job.tasks[0].name:
        container = pod.spec["containers"][0]
        container["command"] = [f"{_TOOLS}/muster-agent"]
        container.pop("args", None)
        return False
    pod.export(MUSTER_HOSTS=" ".join(f"{host} {count}" for host, count in hosts.items()))
    return True


def _requested(template: Json, resource: str, side: str = "requests") -> int:
    container = template["spec"]["containers"][0]
    return int(parse_quantity(container.get("resources", {}).get(side, {}).get(resource, 0)))


def _run_lengths(counts: list[int]) -> str:
    """Slurm writes 4, 4, 2 as `4(x2),2`."""
    runs = ((count, len(list(same))) for count, same in groupby(counts))
    return ",".join(f"{count}(x{length})" if length > 1 else str(count) for count, length in runs)


@lru_cache(maxsize=64)
def _array(indexes: str) -> tuple[int, int, int, int]:
    """The first index, the last, the step and the count."""
    elements = parse_ranges(indexes)
    steps = {later - earlier for earlier, later in pairwise(elements)}
    return elements[0], elements[-1], steps.pop() if len(steps) == 1 else 1, len(elements)


@cache
def _tool(name: str) -> str:
    return files("activities.rendering.tools").joinpath(name).read_text()
