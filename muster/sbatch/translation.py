"""Turns `sbatch`'s options into a native job."""

import re
from collections.abc import Callable, Mapping

from muster.lsf import units
from muster.lsf.gpus import plain_model
from muster.lsf.request import LsfRequest
from muster.lsf.requirements import HOSTNAME, require_nodes
from muster.models import dependencies
from muster.sbatch import values
from muster.sbatch.hosts import NodeDemand, add_nodes
from muster.sbatch.options import MEMORY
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
from muster.values.pod_templates import first_container, section
from muster.values.scalars import literal

_FIELDS: dict[str, tuple[tuple[str, ...], Callable[[str], object]]] = {
    "--account": (("annotations", "lsf.ibm.com/project"), str),
    "--comment": (("description",), str),
    "--exclusive": (("exclusive",), lambda _: True),
    "--hold": (("hold",), lambda _: True),
    "--job-name": (("title",), str),
    "--no-requeue": (("rerunnable",), lambda _: False),
    "--priority": (("priority",), units.whole),
    "--requeue": (("rerunnable",), lambda _: True),
    "--reservation": (("reservation",), str),
    "--signal": (("warningSignal",), values.warning_signal),
    "--time": (("runLimit",), values.time_limit),
}
_COUNTS = (
    *("--ntasks", "--ntasks-per-node", "--ntasks-per-gpu"),
    *("--cpus-per-task", "--cpus-per-gpu", "--mincpus"),
)
_GPU_COUNTS = ("--gpus", "--gpus-per-node", "--gpus-per-task")
_ECHOED = (
    *_GPU_COUNTS,
    *("--ntasks-per-node", "--ntasks-per-gpu", "--cpus-per-task", "--cpus-per-gpu"),
)
"""Slurm gives each to the script as a variable of the same name."""
_INPUT_CODES = {
    "%j": "SLURM_JOB_ID",
    "%A": "SLURM_ARRAY_JOB_ID",
    "%a": "SLURM_ARRAY_TASK_ID",
    "%x": "SLURM_JOB_NAME",
}


class SbatchTranslation:
    """Builds a native job from `sbatch` options. `script` is its title unless they give one."""

    def __init__(self, script: str, command: list[str], caller: Shell, remarks: Remarks) -> None:
        self._caller, self._remarks = caller, remarks
        self._request = LsfRequest({"title": script, "plugins": {"slurm": []}})
        self._demand = NodeDemand()
        self._condition: dependencies.Condition | None = None
        self._singleton = False
        self._container = first_container(self._request.template)
        self._container |= {"name": "main", "image": default_image(caller), "command": command}

    def translate(self, arguments: Arguments) -> ScriptJob | None:
        """None if it is refused."""
        request, options, remarks = self._request, arguments.options, self._remarks
        for name, value in options.items():
            for part in value.split("\n") if name in REPEATABLE else [value]:
                with remarks.reading(arguments.places[name], name):
                    self._apply(name, part)
        if len(given := [name for name in MEMORY if name in options]) > 1:
            remarks.refuse("", f"{' and '.join(given)} cannot be given together")
        if remarks.refusals:
            return None
        self._reconcile(options)
        self._export(options, add_nodes(request, self._demand))
        for warning in dict.fromkeys(request.warnings):
            remarks.warn("", warning)
        job = finish(request.fields, self._condition, self._caller, remarks, "")
        return ScriptJob(job, self._condition, self._singleton) if job else None

    def _apply(self, name: str, value: str) -> None:
        request, amounts = self._request, self._demand.amounts
        if name in _FIELDS:
            (*parents, key), read = _FIELDS[name]
            section(request.fields, *parents)[key] = read(value)
        elif name in _COUNTS:
            amounts[name[2:]] = units.whole(value, 1)
        elif name in (*MEMORY, "--tmp"):
            amounts[name[2:]] = values.size(value)
        elif name in _GPU_COUNTS:
            self._gpus(name[2:], value)
        elif name == "--gres":
            self._generic_resources(value)
        elif name == "--nodes":
            least, _, most = value.partition("-")
            amounts["nodes"] = units.whole(least, 1)
            self._demand.most_nodes = units.whole(most or least, amounts["nodes"])
        elif name in ("--begin", "--deadline"):
            key = "beginTime" if name == "--begin" else "deadline"
            request.fields[key] = values.moment(value, self._caller.now).isoformat()
        elif name == "--partition":
            request.fields["queue"] = queue_name(value.replace(",", " ").split(), request.warnings)
        elif name == "--array":
            indexes, percent, cap = value.strip("[]").partition("%")
            parallel = units.whole(cap) or None if percent else None
            request.fields["sweep"] = {"indexes": indexes.rstrip("]"), "maxParallel": parallel}
        elif name == "--dependency":
            text, self._singleton = values.condition(value, request.warnings)
            self._condition = dependencies.parse(text) if text else None
        elif name == "--constraint":
            self._constraint(value)
        elif name == "--nodelist":
            request.fields["candidateNodes"] = values.host_list(value)
        elif name == "--exclude":
            rule = {"key": HOSTNAME, "operator": "NotIn", "values": values.host_list(value)}
            require_nodes(request.template, [{"matchExpressions": [rule]}])
        elif name == "--export":
            self._variables(value)
        elif name == "--input":
            self._container["command"] = with_input(self._container["command"], value, _INPUT_CODES)
        elif name == "--open-mode" and value.lower()[:1] not in ("a", "t"):
            raise ValueError(f"expected append or truncate, not {value[:60]!r}")
        else:
            apply_own_option(request, name, value)

    def _reconcile(self, options: Mapping[str, str]) -> None:
        """The options whose meaning depends on others."""
        fields, demand = self._request.fields, self._demand
        fields["name"] = name_stem(fields["title"])
        for option, stream in (("--output", "stdout"), ("--error", "stderr")):
            if option in options:
                files = section(fields, "outputFiles")
                files[stream] = self._path(options[option])
                files["append"] = options.get("--open-mode", "t")[0] in "aA" or None
        if "--chdir" in options:
            set_directory(self._request, "slurm", options["--chdir"].replace("%", "%%"))
        events = set(options.get("--mail-type", "").upper().split(","))
        start, end = bool(events & {"BEGIN", "ALL"}), bool(events & {"END", "FAIL", "ALL"})
        if start or end:
            recipient = options.get("--mail-user")
            fields["notify"] = {"onStart": start, "onEnd": end, "recipient": recipient}
        if demand.amounts.get("mem") == 0:  # All of each node's memory.
            fields["exclusive"] = True
        if listed := len(fields.get("candidateNodes", ())):
            if listed < demand["nodes"]:
                raise ValueError("--nodelist must name as many nodes as --nodes asks for")
            demand.amounts.setdefault("nodes", listed)

    def _export(self, options: Mapping[str, str], tasks: int) -> None:
        variables: dict[str, object] = {
            f"SLURM_{name[2:].upper().replace('-', '_')}": options[name]
            for name in _ECHOED
            if name in options
        }
        if options.keys() & {"--ntasks", "--ntasks-per-node", "--ntasks-per-gpu"}:
            variables |= {"SLURM_NTASKS": tasks, "SLURM_NPROCS": tasks}
        if "--account" in options:
            variables["SLURM_JOB_ACCOUNT"] = options["--account"]
        for name, unit in zip(MEMORY, ("NODE", "CPU", "GPU"), strict=True):
            if amount := self._demand[name[2:]]:
                variables[f"SLURM_MEM_PER_{unit}"] = -(-amount >> 20)
        container = first_container(self._request.fields["tasks"][0]["template"])
        for name, value in variables.items():
            container.setdefault("env", []).append({"name": name, "value": literal(str(value))})

    def _gpus(self, amount: str, text: str) -> None:
        model, self._demand.amounts[amount] = values.gpu_count(text)
        if model and re.search(r"[0-9]g\.[0-9]", model):
            raise ValueError(f"{model} is a MIG slice; write the job in YAML, with its resource")
        if model:
            self._demand.gpu_model = plain_model(model)[0]

    def _generic_resources(self, text: str) -> None:
        for item in text.split(",") if text.lower() != "none" else ():
            kind, _, rest = item.removeprefix("gres:").removeprefix("gres/").partition(":")
            if kind != "gpu":
                raise ValueError(f"{kind[:60]!r} is not supported; use gpu, or --tmp for disk")
            if "gpus-per-node" in self._demand.amounts and item != text:
                raise ValueError("takes one kind of GPU")
            self._gpus("gpus-per-node", rest)

    def _constraint(self, text: str) -> None:
        """A feature is a node label, with any value."""
        if not re.fullmatch(r"[\w./-]+([&,|][\w./-]+)*", text := text.strip("[]()")):
            raise ValueError(f"expected features joined by & or |, not {text[:60]!r}")
        terms = [
            {
                "matchExpressions": [
                    {"key": key, "operator": "Exists"} for key in re.split("[&,]", one)
                ]
            }
            for one in text.split("|")
        ]
        require_nodes(self._request.template, terms)

    def _variables(self, text: str) -> None:
        words = text.split(",")
        if "ALL" in map(str.upper, words):
            self._request.warnings.append("--export: only variables that it names are copied")
        named = [word for word in words if word.upper() not in ("ALL", "NONE", "NIL")]
        self._request.export(",".join(named), self._caller.environment)

    def _path(self, text: str) -> str:
        fields = self._request.fields
        fixed: dict[str, str] = {
            "x": fields["title"],
            "u": self._caller.environment.get("USER", "user"),
        }
        fixed |= {"N": "localhost", "n": "0", "t": "0", "s": "batch"}

        def replace(match: re.Match[str]) -> str:
            width, code = match.groups()
            if code in ("j", "J") and "sweep" in fields:
                return "%j%6a"  # As in SLURM_JOB_ID, which each element has to itself.
            if code in ("j", "J", "A", "a"):
                return f"%{width}{'a' if code == 'a' else 'j'}"
            return fixed.get(code, "%" if code == "%" else match[0]).replace("%", "%%")

        return re.sub("%([0-9]{0,2})(.?)", replace, text)
