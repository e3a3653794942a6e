"""The plugins that a job may name, with their options. `activities.rendering` carries them out."""

import re
from functools import lru_cache

from muster.manifests.checks.names import is_name
from muster.manifests.parsing.problems import FieldError, Reading, join, suggest
from muster.models.job import Job, Task

Options = dict[str, str]

_DEFAULTS: dict[str, Options] = {
    "env": {},
    "svc": {
        "publish-not-ready-addresses": "true",
        "disable-network-policy": "false",
        "inject-hosts-env": "true",
    },
    "ssh": {"ssh-key-file-path": "/root/.ssh", "ssh-port": "22"},
    "pytorch": {
        "master": "master",
        "worker": "worker",
        "port": "23456",
        "nproc-per-node": "",
        "nnodes": "",
        "rdzv-host": "",
        "rdzv-backend": "c10d",
        "rdzv-id": "",
        "rdzv-conf": "",
        "max-restarts": "",
        "standalone": "false",
        "wait-master-enabled": "false",
        "wait-master-timeout": "",
        "wait-master-image": "",
    },
    "tensorflow": {
        "ps": "ps",
        "worker": "worker",
        "chief": "chief",
        "master": "master",
        "evaluator": "evaluator",
        "environment": "",
        "port": "2222",
        "sparse": "false",
    },
    "mpi": {
        "master": "master",
        "worker": "worker",
        "port": "22",
        "implementation": "",
        "slots": "1",
        "master-is-worker": "false",
    },
    "ray": {
        "head": "head",
        "worker": "worker",
        "headContainer": "head",
        "workerContainer": "worker",
        "port": "6379",
        "dashboardPort": "8265",
        "clientPort": "10001",
    },
    "xgboost": {"master": "master", "worker": "worker", "port": "9999", "worker-port": "9999"},
    "paddle": {"master": "master", "worker": "worker", "port": "36543"},
    "jax": {"worker": "worker", "port": "6666"},
    "batch": {"indexed": "false"},
    "jobset": {"subdomain": "", "pods-per-job": "", "coordinator": ""},
    "kubeflow": {},
    "lsf": {"slots": "", "directory": "", "login-shell": ""},
    "slurm": {"slots": "", "directory": ""},
}
_IMPLIED = {
    "mpi": ("ssh", "svc"),
    "pytorch": ("svc",),
    "tensorflow": ("svc",),
    "ray": ("svc",),
}
_NEEDED_ROLES = {
    "pytorch": ("master", "worker"),
    "tensorflow": ("worker", "chief", "master", "ps", "evaluator"),
    "mpi": ("master",),
    "ray": ("head",),
    "xgboost": ("master",),
    "paddle": ("master", "worker"),
    "jax": ("worker",),
}
"""Each plugin needs a task in at least one of these roles."""
_CHOICES = {"implementation": ("", "OpenMPI", "Intel", "MPICH")}
_KEY_OPTIONS = ("ssh-private-key", "ssh-public-key")


def plugin_options(job: Job) -> dict[str, Options]:
    """The job's plugins and those they imply, with every option filled in. Do not change them."""
    named = job.plugins or {}
    every = {other for name in named for other in (name, *_IMPLIED.get(name, ()))}
    if "kubeflow" in named and "svc" not in named:  # Those jobs do not read Volcano's host lists.
        every.discard("svc")
    return {name: _options(name, tuple(named.get(name, ()))) for name in sorted(every)}


def script_options(job: Job) -> Options:
    """Those of the lsf or slurm plugin. With `slots`, only the first pod runs its command."""
    plugins = plugin_options(job)
    return plugins.get("lsf") or plugins.get("slurm") or {}


def pods_per_job(job: Job, task: Task) -> int | None:
    """In a JobSet, the size of each of the task's child Jobs."""
    options = plugin_options(job).get("jobset")
    if options is None:
        return None
    sizes = dict(entry.split(":") for entry in options["pods-per-job"].split(",") if entry)
    return int(sizes.get(task.name, task.total or 1))


def check_plugins(job: Job, reading: Reading) -> None:
    tasks = [task.name for task in job.tasks if task.replicas]
    for name, options in plugin_options(job).items():
        path = join("plugins", name)
        roles = _NEEDED_ROLES.get(name, ())
        if roles and not any(options[role] in tasks for role in roles):
            cause = f"no task is named {options[roles[0]]!r}; name one with --{roles[0]}=TASK"
            raise FieldError(path, cause)
        if name in ("lsf", "slurm") and options["slots"]:
            _check_slots(job, options["slots"], path)
        if options.get("wait-master-enabled") == "true":
            reading.warn(path, "--wait-master-* is ignored; workers wait for the master themselves")
        if name == "mpi" and options["port"] not in ("22", plugin_options(job)["ssh"]["ssh-port"]):
            reading.warn(path, "--port is ignored; give the ssh plugin --ssh-port instead")


def _check_slots(job: Job, slots: str, path: str) -> None:
    counts = slots.split(",")
    if len(counts) != len(job.tasks) or not all(re.fullmatch("[1-9][0-9]{0,5}", n) for n in counts):
        raise FieldError(path, "--slots must have a number up to 999999 for each task, such as 4,2")
    if not job.sweep and (job.tasks[0].total != 1 or (job.size > 1 and not job.has_peers)):
        raise FieldError(path, "--slots needs a first task of one pod, and peer names")


@lru_cache(maxsize=256)
def _options(name: str, arguments: tuple[str, ...]) -> Options:
    """Read arguments as Go's flag package does: `--name=value`, `-name value`, or a switch."""
    path = join("plugins", name)
    if name not in _DEFAULTS:
        raise FieldError(path, f"unknown plugin; {suggest(name, _DEFAULTS)}")
    defaults = _DEFAULTS[name]
    options = dict(defaults)
    remaining = list(reversed(arguments))
    while remaining:
        key, equals, value = remaining.pop().lstrip("-").partition("=")
        if key in _KEY_OPTIONS:
            raise FieldError(path, f"--{key} would put a key in the job's history; leave it out")
        if key not in defaults:
            raise FieldError(path, f"unknown option --{key[:60]}; {suggest(key, defaults)}")
        if defaults[key] in ("true", "false"):
            value = value.lower() if equals else "true"
            value = {"1": "true", "t": "true", "0": "false", "f": "false"}.get(value, value)
        elif not equals and remaining:
            value = remaining.pop()
        if expected := _expected(key, value, defaults[key]):
            raise FieldError(path, f"--{key} must be {expected}, not {value[:60]!r}")
        options[key] = value
    return options


def _expected(key: str, value: str, default: str) -> str | None:
    if default in ("true", "false") and value not in ("true", "false"):
        return "true or false"
    if default.isdigit() and not (re.fullmatch("[1-9][0-9]{0,4}", value) and int(value) < 2**16):
        return "a number from 1 to 65535"
    if default.startswith("/") and not value.startswith("/"):
        return "an absolute path"
    if key in _CHOICES and value not in _CHOICES[key]:
        return " or ".join(filter(None, _CHOICES[key]))
    if key == "nproc-per-node" and not re.fullmatch("|auto|cpu|gpu|[1-9][0-9]{0,3}", value):
        return "a number, auto, cpu or gpu"
    if key == "subdomain" and value and not (is_name(value) and value[0].isalpha()):
        return "a legal name that starts with a letter"
    if key == "pods-per-job" and not re.fullmatch(r"([a-z0-9-]+:[1-9][0-9]{0,5}(,|$))*", value):
        return "a list such as workers:4,driver:1"
    return None
