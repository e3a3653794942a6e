"""The job of a batch script: one pod for each host, and the script on the first alone."""

import re
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from muster.lsf.request import LsfRequest
from muster.manifests import read_job
from muster.manifests.files import random_suffix
from muster.manifests.readers.short import DEFAULT_IMAGE
from muster.manifests.readers.spreading import ONE_POD_PER_NODE
from muster.models.dependencies import Condition
from muster.models.files import UNSENT
from muster.models.job import Job
from muster.scripts.options import Remarks, Shell
from muster.values.base import Json
from muster.values.pod_templates import add_volume, first_container, section, set_grace

MAX_HOSTS = 1000
"""Their names must fit in one variable."""
_LARGE_HOST = 128


class ScriptHost(NamedTuple):
    """One pod of the job, and how many tasks it has room for."""

    slots: int
    template: Json


@dataclass
class ScriptJob:
    """A checked job that has no number yet, and whose dependencies name jobs as its user did."""

    job: Job
    condition: Condition | None = None
    singleton: bool = False
    """It also waits for the end of every job with its title."""


@dataclass
class ScriptSubmission:
    """What one `bsub` or `sbatch` asks for."""

    jobs: list[ScriptJob] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)
    """Those of the command line and the script together."""


def default_image(shell: Shell) -> str:
    return shell.environment.get("MUSTER_IMAGE") or DEFAULT_IMAGE


def name_stem(text: str) -> str:
    """The start of a job's name. Peers' names need a letter first, and room after the number."""
    words = re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
    return (words if words[:1].isalpha() else f"job-{words}")[:36].rstrip("-")


def queue_name(names: list[str], warnings: list[str]) -> str:
    """Those systems' queues may have capitals and underscores, and Kubernetes' objects may not."""
    if not names:
        raise ValueError("names no queue")
    name = names[0].lower().replace("_", "-")
    if [name] != names:
        warnings.append(f"the queue is {name}")
    return name


def lay_out(fields: Json, system: str, hosts: list[ScriptHost], warnings: list[str]) -> None:
    """Give the job its tasks."""
    runs = [(hosts[0], 1), *((host, len(list(same))) for host, same in groupby(hosts[1:]))]
    fields["tasks"] = [
        {"name": f"host{at}" if at else "task", "replicas": count, "template": host.template}
        for at, (host, count) in enumerate(runs)
    ]
    for task in fields["tasks"][1:]:  # The script is not theirs to run.
        first_container(task["template"])["command"] = ["muster-agent"]
    if len(hosts) > 1:
        fields["tasks"][0]["policies"] = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    fields["plugins"][system].append(f"--slots={','.join(str(host.slots) for host, _ in runs)}")
    if len(hosts) == 1 and hosts[0].slots > _LARGE_HOST:
        hint = "-R 'span[ptile=N]'" if system == "lsf" else "--nodes"
        warnings.append(f"all {hosts[0].slots} tasks are in one pod; spread them with {hint}")


def check_host_count(count: int) -> int:
    if count > MAX_HOSTS:
        raise ValueError(f"a script's job has at most {MAX_HOSTS:,} hosts, not {count:,}")
    return count


def keep_apart(template: Json) -> None:
    section(template, "metadata", "annotations")[ONE_POD_PER_NODE] = "true"


def finish(
    fields: Json, condition: Condition | None, shell: Shell, remarks: Remarks, place: str
) -> Job | None:
    """The checked job. None if it is refused."""
    with remarks.reading(place):
        namespace = shell.environment.get("MUSTER_NAMESPACE")
        job, warnings = read_job(fields, suffix=random_suffix(), namespace=namespace)
        if condition:  # As written, until `numbered` has found the jobs that it means.
            job.depends_on = condition.spell()
        for warning in warnings:
            remarks.warn(place, warning)
        return job
    return None


def renamed(job: Job, number: int) -> Job:
    """The job under this number, in place of any that it had."""
    stem = name_stem(job.title) if job.title else job.name.rpartition("-")[0]
    return job.model_copy(update={"name": f"{stem}-{number}", "number": number})


def set_directory(request: LsfRequest, system: str, pattern: str) -> None:
    """Kubernetes takes only an absolute path, and knows no `%j` or `%a`."""
    if pattern.startswith("/") and "%" not in pattern:
        first_container(request.template)["workingDir"] = pattern
    else:
        request.fields["plugins"][system].append(f"--directory={pattern}")


def apply_own_option(request: LsfRequest, name: str, value: str) -> None:
    """Those that Muster adds to both commands."""
    if name == "--image":
        first_container(request.template)["image"] = value
    elif name == "--namespace":
        request.fields["namespace"] = value
    elif name == "--volume":
        add_volume(request.template, value)
    elif name == "--grace":
        set_grace(request.template, value)
    elif name == "--upload":
        request.fields["upload"] = UNSENT
    elif name == "--artifact":
        request.fields.setdefault("artifacts", []).append(value)
    elif name == "--files-from":
        request.fields.setdefault("filesFrom", []).append(value)
