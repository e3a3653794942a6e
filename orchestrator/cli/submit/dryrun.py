"""`muster dryrun`."""

from typing import Annotated

import typer

from muster.errors import InvalidJob
from muster.models.wire import skipped_objects
from muster.values.base import Json
from orchestrator.cli.jobs.advice_text import print_advice
from orchestrator.cli.options import (
    Cpu,
    Format,
    Gpu,
    Memory,
    Namespace,
    Output,
    Priority,
    Queue,
    connect,
    resource_amounts,
    resource_requirements,
)
from orchestrator.cli.terminal import print_json, print_warnings, say


def dryrun(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="YAML or JSON files, directories, or -."),
    ] = None,
    namespace: Namespace = "default",
    queue: Queue = None,
    priority: Priority = None,
    run_limit: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Limit on each attempt.")
    ] = None,
    replicas: Annotated[
        int | None, typer.Option("--replicas", "-r", min=1, help="Pods in the gang.")
    ] = None,
    cpu: Cpu = None,
    memory: Memory = None,
    gpu: Gpu = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 unless every job would start now.")
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Say what submitting a job now would do, and submit nothing.

    Give files, each of whose jobs is tried alone, or describe a gang with --replicas, --cpu,
    --memory and --gpu.
    """
    given = {"queue": queue, "priority": priority, "runLimit": run_limit}
    fields = {key: value for key, value in given.items() if value is not None}
    amounts = resource_amounts(cpu, memory, gpu)
    if bool(files) == bool(amounts or replicas):
        raise typer.BadParameter("give either files, or --replicas, --cpu, --memory and --gpu")
    if files:
        questions = _read(files, namespace)
    else:
        container = {"resources": resource_requirements({"cpu": "1"} | amounts)}
        template = {"spec": {"containers": [container]}}
        questions = {"The job": {"replicas": replicas or 1, "template": template}}
    with connect(namespace) as client:
        answers = {name: client.dry_run(job | fields) for name, job in questions.items()}
    print_warnings(warning for advice in answers.values() for warning in advice.warnings)
    if output is Format.JSON:
        found = list(answers.values())
        print_json(found[0] if len(found) == 1 else found)
    else:
        for position, (name, advice) in enumerate(answers.items()):
            if position:
                say()
            print_advice(name, advice)
    if check and not all(advice.schedulable for advice in answers.values()):
        raise typer.Exit(1)


def _read(files: list[str], namespace: str) -> dict[str, Json]:
    from muster.manifests import read_paths

    bundle = read_paths(files, namespace=namespace)
    print_warnings([*bundle.warnings, *skipped_objects(bundle.unused)])
    for flow in bundle.flows:
        if flow.missing:
            cause = f"to try its jobs, give the JobTemplate {flow.missing[0]} too"
            raise InvalidJob(f"JobFlow {flow.name}: {cause}")
    if not bundle.all_jobs:
        raise InvalidJob(f"there is no job in {', '.join(files)}")
    # A schedule and a job may have the same name.
    return {"A run of " * bool(job.schedule) + job.key: job.to_json() for job in bundle.all_jobs}
