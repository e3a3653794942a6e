"""`muster queues`, `muster nodes`, `muster gpus` and `muster put-back`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated

import typer

from muster.models.reports import NodeExclusion, NodeReport, QueueReport
from muster.values.quantity import parse_quantity
from orchestrator.cli.options import Format, Output, connect
from orchestrator.cli.terminal import (
    Styled,
    local_time,
    print_json,
    print_table,
    print_warnings,
    say,
)

_UNREMARKABLE = ("pods", "ephemeral-storage")
_JOBS_SHOWN = 3
_DEVICES = ("deviceclass/", "nvidia.com/mig-")


def queues(output: Output = Format.TEXT) -> None:
    """List queues, with their use against their share, also by pool and by user."""
    with connect() as client:
        found = client.queues()
    if output is Format.JSON:
        print_json(found)
        return
    header = "NAME", "STATE", "WEIGHT", "RUNNING", "WAITING", "IN USE", "SHARE", "CAPABILITY"
    rows = [
        (
            _queue_name(queue),
            Styled(queue.state, None if queue.state == "Open" else "yellow"),
            queue.weight,
            _jobs(queue.running_jobs, queue.max_running_jobs),
            queue.waiting_jobs,
            _amounts(queue.allocated, hide=_UNREMARKABLE),
            _amounts(queue.deserved, hide=_UNREMARKABLE),
            _amounts(queue.capability),
        )
        for queue in found
    ]
    print_table(header, rows)
    _print_pools(found)
    _print_users(found)
    print_warnings(f"{queue.name}: {text}" for queue in found for text in queue.warnings or ())


def _jobs(running: int, most: int | None) -> int | str:
    return running if most is None else f"{running}/{most}"


def _print_pools(queues: list[QueueReport]) -> None:
    rows = [
        (
            _queue_name(queue),
            pool.name,
            pool.nodes,
            _amounts(pool.allocated, hide=_UNREMARKABLE),
            _amounts(pool.deserved),
            _amounts(pool.capability),
        )
        for queue in queues
        for pool in queue.pools or ()
    ]
    if rows:
        say()
        print_table(("QUEUE", "POOL", "NODES", "IN USE", "SHARE", "CAPABILITY"), rows)


def _print_users(queues: list[QueueReport]) -> None:
    rows = [
        (
            _queue_name(queue),
            user.name,
            _jobs(user.running_jobs, user.max_running_jobs),
            user.waiting_jobs,
            _amounts(user.allocated, hide=_UNREMARKABLE),
            None if user.past_use is None else f"{user.past_use:.0%}",
            _amounts(user.capability),
        )
        for queue in queues
        for user in queue.users or ()
    ]
    if rows:
        say()
        header = "QUEUE", "USER", "RUNNING", "WAITING", "IN USE", "PAST USE", "CAPABILITY"
        print_table(header, rows)


def nodes(output: Output = Format.TEXT) -> None:
    """List nodes, with what is in use on each."""
    with connect() as client:
        found = client.nodes()
    if output is Format.JSON:
        print_json(found)
        return
    extended = {
        resource
        for node in found
        for resource, amount in node.allocatable.items()
        if "/" in resource and parse_quantity(amount)
    }
    resources = ["cpu", "memory", *sorted(extended), "pods"]
    rows = [
        (
            node.name,
            _node_state(node),
            *(_use(node, resource) for resource in resources),
            ",".join(node.taints),
            _some(node.jobs),
        )
        for node in found
    ]
    print_table(("NAME", "STATE", *map(str.upper, resources), "TAINTS", "JOBS"), rows)
    if bad := [_exclusion(each) for node in found for each in node.exclusions or ()]:
        say()
        print_table(("NODE", "STATE", "FOR", "UNTIL", "REASON"), bad)


def put_back(
    node: Annotated[str, typer.Argument(metavar="NODE")], output: Output = Format.TEXT
) -> None:
    """Let jobs use a node that was set aside, and forget its failures."""
    with connect() as client:
        found = client.put_back(node)
    if output is Format.JSON:
        print_json(found)
    else:
        say(f"Node {found.name} is back in use.")


def _exclusion(each: NodeExclusion) -> tuple[str, ...]:
    tenant = (each.user, each.namespace and f"namespace {each.namespace}")
    whom = _some(each.jobs) if each.jobs else " in ".join(filter(None, tenant)) or "all jobs"
    until = local_time(datetime.fromtimestamp(each.until, UTC)) if each.until else ""
    return each.node, each.state, whom, until, each.reason


def gpus(output: Output = Format.TEXT) -> None:
    """List each node's GPUs and other claimed devices, with how many are in use."""
    with connect() as client:
        found = client.nodes()
    kinds = [
        (node, resource, parse_quantity(amount), parse_quantity(node.allocated.get(resource, "0")))
        for node in found
        for resource, amount in node.allocatable.items()
        if (resource.endswith("/gpu") or resource.startswith(_DEVICES)) and parse_quantity(amount)
    ]
    if output is Format.JSON:
        print_json(
            [
                {
                    "node": node.name,
                    "resource": name,
                    "total": int(total),
                    "used": float(used),
                    "jobs": node.jobs,
                }
                for node, name, total, used in kinds
            ]
        )
        return
    rows = [
        (node.name, _node_state(node), name, int(total), f"{float(used):g}", _some(node.jobs))
        for node, name, total, used in kinds
    ]
    print_table(("NODE", "STATE", "RESOURCE", "TOTAL", "USED", "JOBS ON NODE"), rows)


def _queue_name(queue: QueueReport) -> str:
    name = f"{queue.namespace}/{queue.name}" if queue.namespace else queue.name
    return f"{name} (in {queue.parent})" if queue.parent and queue.parent != "root" else name


def _amounts(amounts: Mapping[str, str], hide: tuple[str, ...] = ()) -> str:
    return ",".join(f"{name}={_short(name, amounts[name])}" for name in amounts if name not in hide)


def _use(node: NodeReport, resource: str) -> str:
    if resource not in node.allocatable:
        return ""
    amounts = node.allocated.get(resource, "0"), node.allocatable[resource]
    return "/".join(_short(resource, amount) for amount in amounts)


def _short(resource: str, quantity: str) -> str:
    """Round to what a person reads: kubelets report memory such as 16318404Ki."""
    amount = float(parse_quantity(quantity))
    if resource in ("memory", "ephemeral-storage"):
        for power, unit in ((4, "Ti"), (3, "Gi"), (2, "Mi")):
            if amount >= 1024**power:
                return f"{round(amount / 1024**power, 1):g}{unit}"
    return f"{amount:.3f}".rstrip("0").rstrip(".")


def _node_state(node: NodeReport) -> Styled:
    if not node.ready:
        return Styled("NotReady", "red")
    if any(each.state == "SetAside" for each in node.exclusions or ()):
        return Styled("SetAside", "red")
    return Styled("Cordoned", "yellow") if node.cordoned else Styled("Ready", "green")


def _some(jobs: list[str]) -> str:
    more = len(jobs) - _JOBS_SHOWN
    return ",".join(jobs[:_JOBS_SHOWN]) + (f" and {more} more" if more > 0 else "")
