"""Turns one job's `bsub` options into a native job."""

import re
from collections.abc import Callable, Mapping

from muster.bsub.hosts import add_copies, add_hosts, read_count
from muster.lsf import units
from muster.lsf.gpus import read_gpu_options
from muster.lsf.request import LsfRequest, exit_codes, pre_exec, shell
from muster.lsf.requirements import require
from muster.manifests.files import random_suffix
from muster.models import dependencies
from muster.models.controls import signal_name
from muster.scripts.job import (
    ScriptJob,
    apply_own_option,
    default_image,
    finish,
    name_stem,
    queue_name,
    set_directory,
)
from muster.scripts.options import REPEATABLE, Arguments, Remarks, Shell
from muster.scripts.text import with_input
from muster.values.pod_templates import first_container, section, set_resource

_FIELDS: dict[str, tuple[tuple[str, ...], Callable[[str], object]]] = {
    "-sla": (("annotations", "lsf.ibm.com/serviceClass"), str),
    "-sp": (("priority",), units.whole),
    "-G": (("group",), str),
    "-P": (("annotations", "lsf.ibm.com/project"), str),
    "-g": (("annotations", "lsf.ibm.com/jobGroup"), str),
    "-Jd": (("description",), str),
    "-W": (("runLimit",), lambda text: units.minutes(text.partition("/")[0]) or None),
    "-We": (("runningEstimate",), lambda text: units.minutes(text.partition("/")[0])),
    "-ptl": (("pendingLimit",), units.minutes),
    "-eptl": (("eligiblePendingLimit",), units.minutes),
    "-wa": (("warningSignal", "signal"), signal_name),
    "-wt": (("warningSignal", "before"), units.minutes),
    "-Q": (("requeueExitCodes",), exit_codes),
    "-app": (("profile",), str),
    "-U": (("reservation",), str),
    "-E": (("preExec",), pre_exec),
    "-Ep": (("postExec", "command"), shell),
    "-u": (("notify", "recipient"), str),
    "-B": (("notify", "onStart"), lambda _: True),
    "-N": (("notify", "onEnd"), lambda _: True),
    "-Ne": (("notify", "onEnd"), lambda _: True),
    "-H": (("hold",), lambda _: True),
    "-x": (("exclusive",), lambda _: True),
    "-r": (("rerunnable",), lambda _: True),
    "-rn": (("rerunnable",), lambda _: False),
}
_STREAMS = {"-o": "stdout", "-oo": "stdout", "-e": "stderr", "-eo": "stderr"}
_UNIT = "LSF_UNIT_FOR_LIMITS"


class Translation:
    """Builds one native job from `bsub` options.

    `program` names the job if -J does not, and `command` is its container's command.
    """

    def __init__(self, program: str, command: list[str], caller: Shell, remarks: Remarks) -> None:
        self._caller, self._remarks = caller, remarks
        name = f"{name_stem(program)[:20].rstrip('-')}-{random_suffix()}"
        self._request = LsfRequest({"name": name, "plugins": {"lsf": []}})
        self._request.unit = caller.environment.get(_UNIT, "")
        self._condition: dependencies.Condition | None = None
        self._container = first_container(self._request.template)
        self._container["command"] = command

    def translate(self, arguments: Arguments, place: str) -> ScriptJob | None:
        """None if it is refused."""
        request, options, remarks = self._request, arguments.options, self._remarks
        if "-app" in options:  # The profile gives the rest.
            request.fields["relaySignals"] = True
        else:
            self._container |= {"name": "main", "image": default_image(self._caller)}
            set_resource(request.template, "requests", "cpu", "1")
            request.fields["rerunnable"] = False
        for name, value in options.items():
            for part in value.split("\n") if name in ("-R", *REPEATABLE) else [value]:
                with remarks.reading(arguments.places[name], name):
                    self._apply(name, part)
        if remarks.refusals:
            return None
        self._reconcile(options)
        with remarks.reading(place):
            (add_copies if "-app" in options else add_hosts)(request, options)
            for warning in dict.fromkeys(request.warnings):
                remarks.warn(place, warning)
            job = finish(request.fields, self._condition, self._caller, remarks, place)
            return ScriptJob(job, self._condition) if job else None
        return None

    def _apply(self, name: str, value: str) -> None:
        request = self._request
        if name in _FIELDS:
            (*parents, key), read = _FIELDS[name]
            section(request.fields, *parents)[key] = read(value)
        elif name in ("-b", "-t"):
            key = "beginTime" if name == "-b" else "deadline"
            request.fields[key] = units.moment(value, self._caller.now).isoformat()
        elif name in _STREAMS:
            self._output(name, value)
        elif name in ("-i", "-is"):
            codes = {"%J": "LSB_JOBID", "%I": "LSB_JOBINDEX"}
            self._container["command"] = with_input(self._container["command"], value, codes)
        elif name == "-q":
            request.fields["queue"] = queue_name(value.split(), request.warnings)
        elif name == "-J":
            self._name(value)
        elif name in ("-n", "-nnodes"):
            read_count(value)
        elif name == "-M":
            set_resource(request.template, "limits", "memory", request.size(value.rstrip("!")))
        elif name == "-R":
            require(request, value)
        elif name == "-gpu":
            request.gpus |= read_gpu_options(value, request.warnings)
            if "gmem" in request.gpus:
                request.gpus["gmem"] = request.size(request.gpus["gmem"])
        elif name == "-m":
            self._candidates(value.split())
        elif name == "-w":
            self._condition = self._dependency(value)
        elif name == "-env":
            request.export(value, self._caller.environment)
        elif name == "-cwd":
            set_directory(request, "lsf", self._path(value))
        elif name == "-L":  # csh cannot be a login shell that runs a command.
            login = "/bin/sh" if value.endswith("csh") else value
            request.fields["plugins"]["lsf"].append(f"--login-shell={login}")
        else:
            apply_own_option(request, name, value)

    def _reconcile(self, options: Mapping[str, str]) -> None:
        fields, warnings = self._request.fields, self._request.warnings
        if "-sla" in options and fields.setdefault("queue", options["-sla"]) != options["-sla"]:
            fields["queue"] = options["-sla"]
            warnings.append("-q is ignored, since the service class is the queue")
        if "-u" in options and "-B" not in options:
            fields["notify"]["onEnd"] = True
        if ("-wa" in options) != ("-wt" in options):
            del fields["warningSignal"]
            warnings.append("no warning signal is sent: it takes both -wa and -wt")

    def _name(self, text: str) -> None:
        match = re.fullmatch(r"([^\[\]]*)(?:\[([^\[\]]+)\](?:%([0-9]+))?)?", text.strip())
        if not match:
            raise ValueError(f"expected a name, or name[1-100]%10, not {text[:60]!r}")
        title, indexes, cap = match.groups()
        if title:
            self._request.fields |= {"title": title, "name": name_stem(title)}
        if indexes:
            sweep = {"indexes": indexes, "maxParallel": units.whole(cap, 1) if cap else None}
            self._request.fields["sweep"] = sweep

    def _output(self, name: str, path: str) -> None:
        stream = _STREAMS[name]
        files = section(self._request.fields, "outputFiles")
        files[stream] = self._path(f"{path}%J.{stream[3:]}" if path.endswith("/") else path)
        if name in ("-o", "-e"):
            files["append"] = True

    def _path(self, text: str) -> str:
        codes = {"%J": "%j", "%I": "%a", "%U": self._caller.environment.get("USER", "user")}
        return re.sub("%[JIU]?", lambda match: codes.get(match[0], "%%"), text)

    def _candidates(self, words: list[str]) -> None:
        nodes = [re.sub(r"(\+[0-9]*|!)$", "", word) for word in words]
        if nodes != words:
            self._request.warnings.append("-m: the order of preference is ignored")
        if "others" not in nodes:
            self._request.fields["candidateNodes"] = [node.lower() for node in nodes]

    def _dependency(self, text: str) -> dependencies.Condition:
        text = re.sub(r"\bnum(done|ended)\(([^(),]+),\s*\*\s*\)", r"\1(\2)", text)
        text, parts = re.subn(r"\[[-0-9,:*]+\]", "", re.sub(r"\bpost_done\(", "done(", text))
        if parts:
            self._request.warnings.append("-w: the job waits for the whole array, not an element")
        return dependencies.parse(text, patterns=True)
