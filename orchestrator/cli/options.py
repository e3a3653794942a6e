"""The arguments and options that several commands share, and their client."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from muster.values.base import Json
from muster.values.duration import parse_duration
from muster.values.quantity import check_unit, parse_quantity

if TYPE_CHECKING:
    from muster.client import Client

GPU = "nvidia.com/gpu"


class Format(StrEnum):
    """What a command prints: text for people, or JSON."""

    TEXT = "text"
    JSON = "json"


def _seconds(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


def amount_of(resource: str) -> Callable[[str], str]:
    """The parser of an option that takes a quantity of this resource."""

    def parse(text: str) -> str:
        try:
            return check_unit(resource, text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from error

    return parse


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
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Every namespace that you may see.")
]
JobName = Annotated[str, typer.Argument(metavar="JOB", help="A name, or namespace/name.")]
JobNames = Annotated[list[str], typer.Argument(metavar="JOB", help="Names, or namespace/name.")]
Files = Annotated[
    list[str], typer.Argument(metavar="FILE", help="YAML or JSON files, directories, or -.")
]
Wait = Annotated[bool, typer.Option("--wait", "-w", help="Wait, and exit as the job did.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Like --wait, printing the logs.")]
Timeout = Annotated[
    float | None,
    typer.Option(parser=_seconds, metavar="DURATION", help="Stop waiting after this, such as 10m."),
]
Queue = Annotated[str | None, typer.Option("--queue", "-q", metavar="NAME", help="The queue.")]
Priority = Annotated[int | None, typer.Option("--priority", "-p", help="Higher goes first.")]
Cpu = Annotated[
    str | None,
    typer.Option(parser=amount_of("cpu"), metavar="AMOUNT", help="CPUs per pod, such as 500m."),
]
Memory = Annotated[
    str | None,
    typer.Option(parser=amount_of("memory"), metavar="AMOUNT", help="Memory per pod, such as 2Gi."),
]
Gpu = Annotated[int | None, typer.Option(min=0, help="GPUs per pod.")]


def connect(namespace: str = "default") -> "Client":
    from muster.client import Client

    return Client(namespace=namespace)


def resource_amounts(cpu: str | None, memory: str | None, gpu: int | None) -> dict[str, str]:
    amounts = {"cpu": cpu, "memory": memory, GPU: gpu}
    return {name: str(amount) for name, amount in amounts.items() if amount is not None}


def resource_requirements(amounts: Mapping[str, str], current: Json | None = None) -> Json:
    """Requests, with the limits that Kubernetes demands: for a GPU, and never below a request."""
    limits = (current or {}).get("limits") or {}
    raised = {
        name: amount
        for name, amount in amounts.items()
        if name == GPU or (name in limits and parse_quantity(limits[name]) < parse_quantity(amount))
    }
    return {"requests": dict(amounts), **({"limits": raised} if raised else {})}
