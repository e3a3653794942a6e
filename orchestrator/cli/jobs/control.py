"""The commands that change a submitted job."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from muster.errors import JobConflict, JobNotFound
from muster.models.job import Task
from muster.models.status import JobStatus
from muster.values.base import Json
from orchestrator.cli.jobs.jobs import print_headline
from orchestrator.cli.options import (
    Cpu,
    Format,
    Gpu,
    JobName,
    JobNames,
    Memory,
    Namespace,
    Output,
    Priority,
    Queue,
    connect,
    resource_amounts,
    resource_requirements,
)
from orchestrator.cli.terminal import print_error, print_json, say


def cancel(
    names: JobNames,
    namespace: Namespace = "default",
    index: Annotated[
        str | None, typer.Option(metavar="INDEXES", help="Only these elements, such as 3,10-20.")
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Stop jobs. Their status stays. JOB[3] or JOB_3 is one element of a sweep."""

    def stop(name: str) -> JobStatus:
        if element := re.fullmatch(r"([^\[_]+)(?:_?\[(.+)\]|_([0-9]+))", name):
            return client.cancel(element[1], indexes=element[2] or element[3])
        return client.cancel(name, indexes=index)

    with connect(namespace) as client:
        _each(names, stop, output)


def delete(names: JobNames, namespace: Namespace = "default", output: Output = Format.TEXT) -> None:
    """Cancel jobs if need be, and remove them with their logs."""
    with connect(namespace) as client:
        _each(names, client.delete, output)


def hold(names: JobNames, namespace: Namespace = "default", output: Output = Format.TEXT) -> None:
    """Hold jobs until they are released. Running ones stop."""
    with connect(namespace) as client:
        _each(names, client.hold, output)


def release(
    names: JobNames, namespace: Namespace = "default", output: Output = Format.TEXT
) -> None:
    """Let held jobs start."""
    with connect(namespace) as client:
        _each(names, client.release, output)


def requeue(
    names: JobNames, namespace: Namespace = "default", output: Output = Format.TEXT
) -> None:
    """Stop running jobs and return them to their queue."""
    with connect(namespace) as client:
        _each(names, client.requeue, output)


def checkpoint(
    names: JobNames, namespace: Namespace = "default", output: Output = Format.TEXT
) -> None:
    """Say that running jobs have just saved their work, so that evicting them loses less."""
    with connect(namespace) as client:
        _each(names, client.checkpoint, output)


def modify(
    name: JobName,
    namespace: Namespace = "default",
    queue: Queue = None,
    priority: Priority = None,
    cpu: Cpu = None,
    memory: Memory = None,
    gpu: Gpu = None,
    task: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Whose resources change. Default: every task's."),
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Change a waiting job's queue, priority or resources."""
    amounts = resource_amounts(cpu, memory, gpu)
    if not amounts and (task or (queue is None and priority is None)):
        wanted = "--cpu, --memory or --gpu" if task else "--queue, --priority or a resource"
        raise typer.BadParameter(f"nothing to change: give {wanted}")
    with connect(namespace) as client:
        resources = None
        if amounts:
            now = {each.name: _resources_of(each) for each in client.spec(name).tasks}
            resources = {
                each: resource_requirements(amounts, now.get(each)) for each in task or now
            }
        changed = client.modify(name, queue=queue, priority=priority, resources=resources)
    (print_json if output is Format.JSON else print_headline)(changed)


def _resources_of(task: Task) -> Json:
    containers = task.template.get("spec", {}).get("containers") or [{}]
    return containers[0].get("resources") or {}


def _each(names: Sequence[str], act: Callable[[str], JobStatus | None], output: Format) -> None:
    """One job that is missing, or in the wrong phase, does not keep the rest from their turn."""
    done: list[object] = []
    for name in names:
        try:
            job = act(name)
        except (JobNotFound, JobConflict) as error:
            print_error(str(error))
            continue
        done.append(job or {"name": name, "deleted": True})
        if output is Format.TEXT and job:
            print_headline(job)
        elif output is Format.TEXT:
            say(f"{name} deleted")
    if output is Format.JSON and done:
        print_json(done[0] if len(names) == 1 else done)
    if len(done) < len(names):
        raise typer.Exit(1)
