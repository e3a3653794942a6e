"""The arguments and options that several commands share, and their client."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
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


def _moment(text: str) -> datetime:
    """A date or time, which is local unless it has a zone, or a duration before now."""
    try:
        if "-" in text:
            return datetime.fromisoformat(text.upper()).astimezone()
        days = re.fullmatch(r"(\d{1,5})([dw])(.*)", text.lower())
        whole = int(days[1]) * (7 if days[2] == "w" else 1) if days else 0
        rest = parse_duration((days[3] or "0") if days else text.lower())
        return datetime.now(UTC) - timedelta(days=whole, seconds=rest)
    except (ValueError, OverflowError) as error:
        message = f"{text!r} is no time such as 2026-03-01T09:00, nor an age such as 12h or 7d"
        raise typer.BadParameter(message) from error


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
Since = Annotated[
    datetime | None,
    typer.Option(parser=_moment, metavar="TIME", help="Such as 2026-03-01, or 7d for a week ago."),
]
Until = Annotated[
    datetime | None, typer.Option(parser=_moment, metavar="TIME", help="Default: now.")
]
Uid = Annotated[
    str | None,
    typer.Option("--uid", metavar="UID", help="An earlier run of the name, from `muster history`."),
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
