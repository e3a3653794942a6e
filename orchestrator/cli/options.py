"""The arguments and options that several commands share, and their client."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from muster.duration import parse_duration

if TYPE_CHECKING:
    from muster.client import Client

GPU = "nvidia.com/gpu"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def _seconds(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


Output = Annotated[Format, typer.Option("--output", "-o", help="The form of the output.")]
Namespace = Annotated[
    str,
    typer.Option(
        "--namespace",
        "-n",
        envvar="MUSTER_NAMESPACE",
        metavar="NAME",
        help="The namespace of jobs that name none.",
    ),
]
JobName = Annotated[str, typer.Argument(metavar="JOB", help="A name, or namespace/name.")]
JobNames = Annotated[list[str], typer.Argument(metavar="JOB", help="Names, or namespace/name.")]
Timeout = Annotated[
    float | None,
    typer.Option(parser=_seconds, metavar="DURATION", help="Stop waiting after this, such as 10m."),
]
Queue = Annotated[str | None, typer.Option("--queue", "-q", metavar="NAME", help="The queue.")]
Priority = Annotated[int | None, typer.Option("--priority", "-p", help="Higher goes first.")]
Cpu = Annotated[str | None, typer.Option(metavar="AMOUNT", help="CPUs per pod, such as 500m.")]
Memory = Annotated[str | None, typer.Option(metavar="AMOUNT", help="Memory per pod, such as 2Gi.")]
Gpu = Annotated[int | None, typer.Option(min=0, help="GPUs per pod.")]


def connect(namespace: str = "default") -> "Client":
    from muster.client import Client

    return Client(namespace=namespace)


def resource_amounts(cpu: str | None, memory: str | None, gpu: int | None) -> dict[str, str]:
    amounts = {"cpu": cpu, "memory": memory, GPU: gpu}
    return {name: str(amount) for name, amount in amounts.items() if amount is not None}
