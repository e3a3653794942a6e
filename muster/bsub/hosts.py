"""Lays an LSF job's slots over hosts, each of which is a pod."""

import copy
import math
from collections.abc import Mapping

from muster.lsf import units
from muster.lsf.gpus import request_job_gpus
from muster.lsf.request import LsfRequest
from muster.lsf.requirements import HOSTNAME, require_nodes
from muster.scripts.job import ScriptHost, check_host_count, keep_apart, lay_out
from muster.scripts.text import read_text
from muster.values.base import Json
from muster.values.pod_templates import first_container, section
from muster.values.quantity import parse_quantity

Places = list[tuple[str | None, int]]
"""Each host's node, if it is pinned to one, and its slots."""


def read_count(text: str) -> tuple[int, int]:
    least, _, most = text.partition(",")
    return units.whole(least, 1), units.whole(most or least, int(least))


def add_hosts(request: LsfRequest, options: Mapping[str, str]) -> None:
    """`-n` counts slots, and the command runs once."""
    slots, most = read_count(options.get("-n", "1"))
    if most > slots:
        request.warnings.append(f"-n: the job gets its least, {slots} slots")
    places = _places(request, options, slots)
    parts = [[place] for place in places]
    if "sweep" in request.fields and len(places) > 1:
        request.warnings.append(f"each element is one pod, as large as its {len(places)} hosts")
        parts = [places]
    hosts = [_host(request, part, len(places)) for part in parts]
    if len(hosts) > 1 and (request.per_node == 1 or request.fields.get("exclusive")):
        for host in hosts:
            keep_apart(host.template)
    request.fields.pop("topology", None)
    lay_out(request.fields, "lsf", hosts, request.warnings)


def _places(request: LsfRequest, options: Mapping[str, str], slots: int) -> Places:
    if "-hostfile" in options:
        return _read_hostfile(request, options)
    size = slots if "topology" in request.fields else request.per_node or slots
    if "-nnodes" in options:
        count = check_host_count(units.whole(options["-nnodes"], 1))
        request.fields["exclusive"] = True
        return [(None, request.per_node or math.ceil(slots / count))] * count
    check_host_count(math.ceil(slots / size))
    return [(None, min(size, slots - start)) for start in range(0, slots, size)]


def _host(request: LsfRequest, places: Places, host_count: int) -> ScriptHost:
    """One pod with the resources of these hosts."""
    template, slots = copy.deepcopy(request.template), sum(count for _, count in places)
    shares = {"task": slots, "host": len(places), "job": len(places) / host_count}
    resources = section(first_container(template), "resources")
    for amounts in resources.values():
        for name, amount in amounts.items():
            scope = "task" if name == "cpu" else request.scopes.get(name, "host")
            if shares[scope] != 1:
                total = float(parse_quantity(amount)) * shares[scope]
                amounts[name] = str(int(total)) if name == "cpu" else units.quantity(total)
    _fit_request_to_limit(resources, request)
    request_job_gpus(template, request.gpus, shares)
    if nodes := [node for node, _ in places if node]:
        _pin(template, nodes[0])
    return ScriptHost(slots, template)


def _fit_request_to_limit(resources: Json, request: LsfRequest) -> None:
    """LSF's limit may be for each process, and so below what the whole host reserves."""
    wanted, limit = (resources.get(side, {}).get("memory") for side in ("requests", "limits"))
    if wanted and limit and parse_quantity(wanted) > parse_quantity(limit):
        resources["limits"]["memory"] = wanted
        request.warnings.append(f"-M is below rusage[mem], so the limit is {wanted}")


def add_copies(request: LsfRequest, options: Mapping[str, str]) -> None:
    """With `-app`, `-n` counts pods, which all run the command."""
    fields, template, per_node = request.fields, request.template, request.per_node
    least, replicas = read_count(options.get("-n", "1"))
    if "-nnodes" in options:
        raise ValueError("-nnodes and -app cannot be given together; with -app, -n counts pods")
    if "sweep" in fields and (replicas > 1 or "-hostfile" in options):
        raise ValueError("with -app each element of an array is one pod: no -n or -hostfile")
    request_job_gpus(template, request.gpus, dict.fromkeys(("task", "host", "job"), 1))
    if "-hostfile" in options:
        fields["tasks"] = [
            {"name": f"host{at}", "replicas": pods, "template": _pin(copy.deepcopy(template), node)}
            for at, (node, pods) in enumerate(_read_hostfile(request, options))
        ]
        return
    task: Json = {"name": "task", "replicas": replicas, "template": template}
    fields |= {"minAvailable": least, "tasks": [task]}
    if replicas == 1:
        fields.pop("topology", None)  # One pod is on one node.
    elif per_node == 1:
        keep_apart(template)
    elif per_node and per_node >= replicas:
        task["topology"] = {"required": HOSTNAME}
    elif per_node and replicas % per_node:
        raise ValueError(f"-R: span[ptile={per_node}] must divide the {replicas} pods")
    elif per_node:
        task["topology"] = {"partition": {"size": per_node, "required": HOSTNAME}}


def _read_hostfile(request: LsfRequest, options: Mapping[str, str]) -> Places:
    """Each line is `node [slots]`."""
    for name in options.keys() & {"-n", "-m", "-nnodes"} or ["span[ptile]"] * bool(
        request.per_node
    ):
        raise ValueError(f"{name} and -hostfile cannot be given together")
    places: Places = []
    for line in read_text(options["-hostfile"]).split("\n"):
        if words := line.partition("#")[0].split():
            slots = units.whole(" ".join(words[1:]) or "1", 1)
            if places and places[-1][0] == words[0]:
                slots += places.pop()[1]
            places.append((words[0], slots))
    if not check_host_count(len(places)):
        raise ValueError(f"-hostfile: {options['-hostfile']} names no node")
    return places


def _pin(template: Json, node: str | None) -> Json:
    rule = {"key": "metadata.name", "operator": "In", "values": [node]}
    require_nodes(template, [{"matchFields": [rule]}])
    return template
