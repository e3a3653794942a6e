"""`muster submit`."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from muster.errors import InvalidJob
from muster.models.files import UNSENT
from muster.models.job import Job
from muster.models.wire import skipped_objects
from muster.values.base import Json
from orchestrator.cli.options import (
    Cpu,
    Follow,
    Format,
    Gpu,
    Memory,
    Namespace,
    Output,
    Priority,
    Queue,
    Timeout,
    Wait,
    resource_amounts,
)
from orchestrator.cli.submit.launch import launch, with_files
from orchestrator.cli.terminal import print_warnings

_COMMAND = "muster.command"
_ONLY_WITH_A_COMMAND = (
    *("replicas", "min", "cpu", "memory", "gpu", "image", "workdir", "volume", "grace"),
    *("array", "sweep", "max_parallel"),
)


class WithCommandLine(TyperCommand):
    """Keeps what follows `--` apart, which the parser would mix with the file names."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            cut = args.index("--")
            args, ctx.meta[_COMMAND] = args[:cut], args[cut + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "(FILE... | -- COMMAND...)"]


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def submit(
    ctx: typer.Context,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="YAML or JSON files, directories, or -."),
    ] = None,
    namespace: Namespace = "default",
    name: Annotated[str | None, _option("NAME", "Default: made from the command.")] = None,
    queue: Queue = None,
    priority: Priority = None,
    priority_class: Annotated[str | None, _option("NAME", "A PriorityClass.")] = None,
    run_limit: Annotated[str | None, _option("DURATION", "Limit on each attempt.")] = None,
    silence_limit: Annotated[
        str | None, _option("DURATION", "It fails as hung after so long without output.")
    ] = None,
    signal: Annotated[
        str | None, _option("NAME@DURATION", "A signal this long before the limit: USR1@5m.")
    ] = None,
    retries: Annotated[int | None, _option("COUNT", "Retries after a failure.")] = None,
    after: Annotated[
        list[str] | None, _option("JOB", "Start when that job has succeeded. Repeatable.")
    ] = None,
    depends_on: Annotated[
        str | None, _option("CONDITION", "Such as 'done(a) && !exit(b)'.")
    ] = None,
    hold: Annotated[bool, typer.Option("--hold", help="Start only once released.")] = False,
    upload: Annotated[
        str | None, _option("DIR", "Send this folder, to be the pods' working directory.")
    ] = None,
    artifact: Annotated[
        list[str] | None, _option("PATH", "Keep this for `muster download`. Repeatable.")
    ] = None,
    files_from: Annotated[
        list[str] | None, _option("JOB", "Start after that job, with its artifacts. Repeatable.")
    ] = None,
    schedule: Annotated[
        str | None, _option("CRON", "Run it again and again, such as '30 2 * * *' (in UTC).")
    ] = None,
    replicas: Annotated[
        int | None, _option("COUNT", "Pods in the gang.", "--replicas", "-r")
    ] = None,
    min: Annotated[int | None, _option("COUNT", "The fewest pods to start with.")] = None,
    cpu: Cpu = None,
    memory: Memory = None,
    gpu: Gpu = None,
    image: Annotated[str | None, _option("NAME", "Default: MUSTER_IMAGE, else Python.")] = None,
    env: Annotated[
        list[str] | None,
        _option(
            "NAME[=VALUE]",
            "A variable. With no value, yours, kept in a Secret. Repeatable.",
            "--env",
            "-e",
        ),
    ] = None,
    workdir: Annotated[str | None, _option("PATH", "The command's directory.")] = None,
    volume: Annotated[
        list[str] | None, _option("CLAIM:PATH[:ro]", "Mount a volume claim. Repeatable.")
    ] = None,
    grace: Annotated[
        str | None, _option("DURATION", "From SIGTERM to SIGKILL. Default 30s.")
    ] = None,
    array: Annotated[
        str | None, _option("INDEXES", "One pod for each index, such as 1-100 or 1-100%10.")
    ] = None,
    sweep: Annotated[
        list[str] | None, _option("NAME=A,B", "One pod for each combination. Repeatable.")
    ] = None,
    max_parallel: Annotated[int | None, _option("COUNT", "Elements that run at once.")] = None,
    wait: Wait = False,
    follow: Follow = False,
    timeout: Timeout = None,
    output: Output = Format.TEXT,
) -> None:
    """Submit the jobs in files, or run a command as a job.

    Nothing is submitted unless the whole input is valid. With files, the options down to --schedule
    replace what the files say. A command gets 1 CPU unless --cpu says otherwise.
    """
    from orchestrator.cli.submit.command_job import (
        is_shell,
        name_prefix,
        pod_template,
        read_variables,
        sweep_of,
        warning_of,
    )

    command = ctx.meta.get(_COMMAND)
    if bool(files) == bool(command):
        raise typer.BadParameter("give either files, or a command after --")
    conditions = [f"done({job})" for job in after or ()]
    if depends_on is not None:
        conditions.append(f"({depends_on})" if conditions else depends_on)
    variables = read_variables(env or ())
    copied = [name for name, value in variables.items() if value is None]
    given = {
        "name": name,
        "queue": queue,
        "priority": priority,
        "priorityClassName": priority_class,
        "runLimit": run_limit,
        "silenceLimit": silence_limit,
        "warningSignal": warning_of(signal) if signal else None,
        "maxRetry": retries,
        "dependsOn": " && ".join(conditions) or None,
        "hold": hold or None,
        "schedule": None if schedule is None else {"cron": schedule},
        "secretEnv": copied or None,
        "upload": None if upload is None else UNSENT,
        "artifacts": artifact or None,
        "filesFrom": files_from or None,
    }
    fields = {key: value for key, value in given.items() if value is not None}
    if command:
        elements = sweep_of(array, sweep or (), max_parallel)
        template = pod_template(
            command,
            image=image,
            amounts=resource_amounts(cpu, memory, gpu),
            env=env or (),
            workdir=workdir,
            volumes=volume or (),
            grace=grace,
            parameters=(elements or {}).get("parameters", ()),
        )
        document = {
            "generateName": name_prefix(command[0]),
            "minAvailable": min,
            "relaySignals": is_shell(command[0]) or None,
            "sweep": elements,
            "tasks": [{"name": "worker", "replicas": replicas, "template": template}],
        }
        jobs: Sequence[Job | Json] = [checked(document | fields, namespace)]
    else:
        for option in _ONLY_WITH_A_COMMAND:
            if ctx.params[option] not in (None, (), []):
                spelt = option.replace("_", "-")
                raise typer.BadParameter(f"--{spelt} goes with a command after --, not with files")
        if len(copied) < len(variables):
            raise typer.BadParameter(
                "--env NAME=VALUE goes with a command after --, not with files"
            )
        jobs = _read_jobs(files or [], namespace, fields)
    if upload is not None or files_from:
        jobs = with_files([job for job in jobs if isinstance(job, Job)], upload)
    launch(jobs, copied=copied, wait=wait, follow=follow, timeout=timeout, output=output)


def checked(document: Json, namespace: str) -> Job:
    from muster.manifests import read_job
    from muster.manifests.files import random_suffix

    job, warnings = read_job(document, suffix=random_suffix(), namespace=namespace)
    print_warnings(warnings)
    return job


def _read_jobs(files: list[str], namespace: str, fields: Json) -> list[Job | Json]:
    from muster.manifests import read_paths

    bundle = read_paths(files, namespace=namespace)
    print_warnings([*bundle.warnings, *skipped_objects(bundle.unused)])
    if not bundle.documents:
        raise InvalidJob(f"there is no job in {', '.join(files)}")
    if "name" in fields and len(bundle.jobs) > 1:
        raise InvalidJob(f"--name is for one job, and the files hold {len(bundle.jobs)}")
    if fields and bundle.flows:
        raise InvalidJob("options do not change a JobFlow's jobs; use a step's patch")
    return [_with_fields(job, fields) for job in bundle.jobs] if fields else bundle.documents


def _with_fields(job: Job, fields: Json) -> Job:
    """Options replace what the file says, except that `--env` adds to it."""
    if job.schedule and "schedule" in fields:  # Its time zone and the like stay.
        fields = fields | {"schedule": job.schedule.to_json() | fields["schedule"]}
    names = list(dict.fromkeys([*(job.secret_env or ()), *fields.get("secretEnv", ())]))
    return checked(job.to_json() | fields | {"secretEnv": names or None}, job.namespace)
