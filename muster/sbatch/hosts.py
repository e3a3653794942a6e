"""Lays a Slurm job's tasks, CPUs, memory and GPUs over nodes, each of which is a pod."""

import copy
import math
from dataclasses import dataclass, field

from muster.lsf import units
from muster.lsf.gpus import request_gpus
from muster.lsf.request import LsfRequest
from muster.scripts.job import ScriptHost, check_host_count, keep_apart, lay_out
from muster.values.base import Json
from muster.values.pod_templates import set_resource


@dataclass
class NodeDemand:
    """The counts and sizes that a job's options give."""

    amounts: dict[str, int] = field(default_factory=dict)
    """By option, less its dashes. `--gres=gpu` counts as `gpus-per-node`."""
    most_nodes: int | None = None
    gpu_model: str | None = None

    def __getitem__(self, name: str) -> int:
        return self.amounts.get(name, 0)


def add_nodes(request: LsfRequest, demand: NodeDemand) -> int:
    """Returns the number of tasks."""
    nodes, tasks = _count(demand, request.warnings)
    shares = list(zip(_spread(tasks, nodes), _spread(demand["gpus"], nodes), strict=True))
    parts = [[share] for share in shares]
    if "sweep" in request.fields and nodes > 1:
        request.warnings.append(f"each element is one pod, as large as its {nodes} nodes")
        parts = [shares]
    hosts = [_node(request.template, demand, part) for part in parts]
    if len(hosts) > 1 and request.fields.keys() & {"exclusive", "candidateNodes"}:
        for host in hosts:
            keep_apart(host.template)
    lay_out(request.fields, "slurm", hosts, request.warnings)
    return tasks


def _count(demand: NodeDemand, warnings: list[str]) -> tuple[int, int]:
    """The fewest nodes that the options allow, and the tasks."""
    nodes, tasks, per_node = demand["nodes"] or 1, demand["ntasks"], demand["ntasks-per-node"]
    if demand["gpus"] and demand["gpus-per-node"]:
        nodes = max(nodes, math.ceil(demand["gpus"] / demand["gpus-per-node"]))
    if not tasks and demand["gpus"] and demand["gpus-per-task"]:
        tasks = math.ceil(demand["gpus"] / demand["gpus-per-task"])
    elif not tasks and demand["ntasks-per-gpu"]:
        tasks = demand["ntasks-per-gpu"] * (demand["gpus"] or demand["gpus-per-node"] * nodes)
    tasks = tasks or nodes * (per_node or 1)
    if tasks < nodes:
        warnings.append(f"as in Slurm, {tasks} tasks get {tasks} nodes, not {nodes}")
    nodes = max(min(nodes, tasks), math.ceil(tasks / (per_node or tasks)))
    if demand.most_nodes and nodes > demand.most_nodes:
        if demand["gpus"] > demand["gpus-per-node"] * demand.most_nodes > 0:
            raise ValueError(f"--gpus needs {nodes} nodes, and --nodes is {demand.most_nodes}")
        warnings.append("--ntasks-per-node is too low for --ntasks and --nodes, and is ignored")
        nodes = demand.most_nodes
    if 0 < demand["gpus"] < nodes:
        raise ValueError(f"--gpus: {demand['gpus']} is fewer than the {nodes} nodes")
    return check_host_count(nodes), tasks


def _spread(total: int, nodes: int) -> list[int]:
    return [total // nodes + (node < total % nodes) for node in range(nodes)]


def _node(template: Json, demand: NodeDemand, shares: list[tuple[int, int]]) -> ScriptHost:
    """One pod with the resources of these nodes, each given as its tasks and its part of --gpus."""
    template, nodes = copy.deepcopy(template), len(shares)
    tasks, own_gpus = map(sum, zip(*shares, strict=True))
    gpus = demand["gpus-per-node"] * nodes or demand["gpus-per-task"] * tasks or own_gpus
    if demand["ntasks-per-gpu"]:
        gpus = gpus or math.ceil(tasks / demand["ntasks-per-gpu"])
    cpus = max(
        tasks * (demand["cpus-per-task"] or 1),
        gpus * demand["cpus-per-gpu"],
        nodes * demand["mincpus"],
    )
    set_resource(template, "requests", "cpu", str(cpus))
    memory = demand["mem"] * nodes + demand["mem-per-cpu"] * cpus + demand["mem-per-gpu"] * gpus
    for side in ("requests", "limits") if memory else ():
        set_resource(template, side, "memory", units.quantity(memory))
    if demand["tmp"]:
        disk = units.quantity(demand["tmp"] * nodes)
        set_resource(template, "requests", "ephemeral-storage", disk)
    request_gpus(template, f"num={gpus}" + f":gmodel={demand.gpu_model}" * bool(demand.gpu_model))
    return ScriptHost(tasks, template)
