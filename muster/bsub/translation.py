"""Turns one job's `bsub` options into a native job."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from muster.bsub.options import refusal
from muster.lsf import units
from muster.lsf.gpus import request_gpus
from muster.lsf.request import LsfRequest, exit_codes, shell
from muster.lsf.requirements import HOSTNAME, require, require_nodes
from muster.manifests.checks.names import legal_name
from muster.manifests.files import read_file
from muster.manifests.parsing.decoding import decode_text
from muster.manifests.parsing.problems import Reading
from muster.manifests.readers.short import DEFAULT_IMAGE
from muster.models import dependencies
from muster.values.base import Json
from muster.values.pod_templates import first_container, section, set_resource


@dataclass(frozen=True)
class BsubCaller:
    """Where `bsub` was run."""

    environment: Mapping[str, str] = field(default_factory=dict)
    now: datetime = field(default_factory=datetime.now)


def read_text(path: str) -> str:
    data = read_file(path)
    with Reading("standard input" if path == "-" else path).locate():
        return decode_text(data)


def _condition(text: str) -> str:
    def rename(job: str) -> str:
        return "/".join(map(legal_name, job.split("/")))

    return dependencies.parse(text).spell(rename)


_FIELDS: dict[str, tuple[tuple[str, ...], Callable[[str], object]]] = {
    "-q": (("queue",), str),
    "-sla": (("annotations", "lsf.ibm.com/serviceClass"), str),
    "-sp": (("priority",), units.whole),
    "-G": (("group",), str),
    "-P": (("annotations", "lsf.ibm.com/project"), str),
    "-g": (("annotations", "lsf.ibm.com/jobGroup"), str),
    "-Jd": (("description",), str),
    "-W": (("runLimit",), units.minutes),
    "-We": (("runningEstimate",), units.minutes),
    "-ptl": (("pendingLimit",), units.minutes),
    "-eptl": (("eligiblePendingLimit",), units.minutes),
    "-w": (("dependsOn",), _condition),
    "-Q": (("requeueExitCodes",), exit_codes),
    "-app": (("profile",), str),
    "-U": (("reservation",), str),
    "-E": (("preExec", "command"), shell),
    "-Ep": (("postExec", "command"), shell),
    "-u": (("notify", "recipient"), str),
    "-B": (("notify", "onStart"), lambda _: True),
    "-N": (("notify", "onEnd"), lambda _: True),
    "-H": (("hold",), lambda _: True),
    "-x": (("exclusive",), lambda _: True),
    "-r": (("rerunnable",), lambda _: True),
    "-rn": (("rerunnable",), lambda _: False),
    "--namespace": (("namespace",), str),
}


class Translation:
    """Builds one native job from `bsub` options.

    `name` is the job's name if -J gives none, and `command` is its container's command.
    """

    def __init__(self, name: str, command: list[str], caller: BsubCaller) -> None:
        self._caller = caller
        self._request = LsfRequest({"name": name, "plugins": {"lsf": []}})
        self._replicas = 1
        self._hosts: list[tuple[str, int]] = []
        self._container = first_container(self._request.template)
        self._container["command"] = command

    def translate(self, options: Mapping[str, str], place: str) -> tuple[Json, list[str]]:
        """The native job and its warnings."""
        fields = self._request.fields
        if "-app" not in options:  # With -app, the profile gives these.
            image = self._caller.environment.get("MUSTER_IMAGE") or DEFAULT_IMAGE
            self._container |= {"name": "main", "image": image}
            set_resource(self._request.template, "requests", "cpu", "1")
            fields["rerunnable"] = False
        for name, value in options.items():
            try:
                self._apply(name, value)
            except ValueError as error:
                raise refusal(place, f"{name}: {error}") from None
        for name in ("-n", "-m") if self._hosts else ():
            if name in options:
                raise refusal(place, f"{name} and -hostfile cannot be given together")
        if "sweep" in fields and (self._replicas > 1 or self._hosts):
            raise refusal(
                place, "each element of an array is one pod, so it takes no -n or -hostfile"
            )
        if options.get("-sla", options.get("-q")) != options.get("-q", options.get("-sla")):
            fields["queue"] = options["-sla"]
            self._request.warnings.append("-q is ignored, since the service class is the queue")
        if "-u" in options and "-B" not in options:
            fields["notify"]["onEnd"] = True
        if self._replicas == 1 and not self._hosts:
            fields.pop("topology", None)  # One pod is on one node.
        try:
            return fields | {"tasks": self._tasks()}, self._request.warnings
        except ValueError as error:
            raise refusal(place, f"-R: {error}") from None

    def _apply(self, name: str, value: str) -> None:
        request = self._request
        if name in _FIELDS:
            (*parents, key), read = _FIELDS[name]
            section(request.fields, *parents)[key] = read(value)
        elif name in ("-b", "-t"):
            key = "beginTime" if name == "-b" else "deadline"
            request.fields[key] = units.moment(value, self._caller.now).isoformat()
        elif name == "-J":
            self._name(value)
        elif name == "-n":
            least, _, most = value.partition(",")
            request.fields["minAvailable"] = units.whole(least, 1)
            self._replicas = units.whole(most or least, int(least))
        elif name == "-M":
            set_resource(request.template, "limits", "memory", units.memory(value))
        elif name == "-R":
            for requirement in value.split("\n"):
                require(request, requirement)
        elif name == "-gpu":
            request_gpus(request.template, value)
        elif name == "-m":
            self._candidates(value.split())
        elif name == "-hostfile":
            self._read_hosts(value)
        elif name == "-env":
            request.export(value, self._caller.environment)
        elif name == "--image":
            self._container["image"] = value

    def _name(self, text: str) -> None:
        match = re.fullmatch(r"([^\[\]]+)(?:\[([^\[\]]+)\](?:%([0-9]+))?)?", text)
        if not match:
            raise ValueError(f"expected a name, or name[1-100]%10, not {text[:60]!r}")
        name, indexes, cap = match.groups()
        self._request.fields["name"] = legal = legal_name(name)
        if legal != name:
            self._request.warnings.append(f"{name!r} is not a legal name, so the job is {legal!r}")
        if indexes:
            sweep = {"indexes": indexes, "maxParallel": units.whole(cap, 1) if cap else None}
            self._request.fields["sweep"] = sweep

    def _candidates(self, words: list[str]) -> None:
        nodes = [re.sub(r"\+[0-9]*$", "", word) for word in words]
        if nodes != words:
            self._request.warnings.append("-m: the order of preference is ignored")
        if "others" not in nodes:
            self._request.fields["candidateNodes"] = nodes

    def _read_hosts(self, path: str) -> None:
        """Each line is `node [pods]`."""
        for line in read_text(path).split("\n"):
            node, *count = line.partition("#")[0].split() or [""]
            if not node:
                continue
            pods = units.whole(" ".join(count) or "1", 1)
            if self._hosts and self._hosts[-1][0] == node:
                pods += self._hosts.pop()[1]
            self._hosts.append((node, pods))
        if not self._hosts:
            raise ValueError(f"{path} names no node")

    def _tasks(self) -> list[Json]:
        template, per_node = self._request.template, self._request.per_node
        if self._hosts and per_node:
            raise ValueError("span[ptile] and -hostfile cannot be given together")
        if self._hosts:
            return [self._pinned(position, *host) for position, host in enumerate(self._hosts)]
        task: Json = {"name": "task", "replicas": self._replicas, "template": template}
        if per_node is None or self._replicas == 1:
            return [task]
        if per_node == 1:
            selector = {"matchLabels": {"muster.sh/job": self._request.fields["name"]}}
            section(template, "spec", "affinity")["podAntiAffinity"] = {
                "requiredDuringSchedulingIgnoredDuringExecution": [
                    {"labelSelector": selector, "topologyKey": HOSTNAME}
                ]
            }
        elif per_node >= self._replicas:
            task["topology"] = {"required": HOSTNAME}
        elif self._replicas % per_node:
            raise ValueError(f"span[ptile={per_node}] must divide the {self._replicas} pods")
        else:
            task["topology"] = {"partition": {"size": per_node, "required": HOSTNAME}}
        return [task]

    def _pinned(self, position: int, node: str, pods: int) -> Json:
        template = copy.deepcopy(self._request.template)
        rule = {"key": "metadata.name", "operator": "In", "values": [node]}
        require_nodes(template, [{"matchFields": [rule]}])
        return {"name": f"host{position}", "replicas": pods, "template": template}
