"""`muster why`."""

from typing import Annotated

import typer

from orchestrator.cli.jobs.advice_text import print_advice
from orchestrator.cli.options import Format, JobName, Namespace, Output, connect
from orchestrator.cli.terminal import print_json


def why(
    job: JobName,
    namespace: Namespace = "default",
    kind: Annotated[
        str,
        typer.Option(
            "--type", "-t", metavar="TYPE", help="job, pod, deployment, statefulset or replicaset."
        ),
    ] = "job",
    output: Output = Format.TEXT,
) -> None:
    """Say why a job waits and when it will start. Also for workloads that are not Muster's."""
    with connect(namespace) as client:
        advice = client.why(job, kind)
    if output is Format.JSON:
        print_json(advice)
    else:
        print_advice(job if "/" in job else f"{namespace}/{job}", advice)
