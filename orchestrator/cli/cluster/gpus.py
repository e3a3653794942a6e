"""`muster annotate-gpus`."""

import asyncio
import csv
import json
import os
import re
import subprocess
from typing import Annotated

import typer

from muster.errors import MusterError
from muster.values.base import Json
from orchestrator.cli.options import Format, Output
from orchestrator.cli.terminal import counted, print_json, print_table, say

_ANNOTATION = "muster.sh/gpus"
_TIMEOUT_SECONDS = 60


def annotate_gpus(
    node: Annotated[
        str | None,
        typer.Argument(envvar="NODE_NAME", help="The Node that this machine is."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the GPUs.")] = False,
    output: Output = Format.TEXT,
) -> None:
    """Hand this machine's GPUs to Muster, as nvidia-smi lists them."""
    if not (node or dry_run):
        raise typer.BadParameter("give the NODE, or --dry-run")
    gpus = read_gpus(_smi("--query-gpu=index,name,memory.total", "--format=csv,noheader,nounits"))
    if len(gpus) > 1:
        for index, group in read_links(_smi("topo", "-m"), len(gpus)).items():
            gpus[index]["nvlink"] = group
    if node and not dry_run:
        asyncio.run(_write(node, gpus))
    if output is Format.JSON:
        print_json(gpus)
        return
    rows = [(n, g["model"], g.get("memory"), g.get("nvlink")) for n, g in enumerate(gpus)]
    print_table(("GPU", "MODEL", "MEMORY", "NVLINK GROUP"), rows)
    if not dry_run:
        say(f"Node {node} now lists {counted(len(gpus), 'GPU')} in {_ANNOTATION}.")


def read_gpus(listing: str) -> list[Json]:
    gpus: list[Json] = []
    for fields in filter(None, csv.reader(listing.splitlines(), skipinitialspace=True)):
        # Containers are given positions in the list, so those must be nvidia-smi's own indexes.
        if len(fields) < 3 or fields[0] != str(len(gpus)):
            raise MusterError(
                f"nvidia-smi: expected GPU {len(gpus)}, and got {', '.join(fields)!r}"
            )
        memory = {"memory": f"{fields[-1]}Mi"} if fields[-1].isdecimal() else {}
        gpus.append({"model": ", ".join(fields[1:-1]), **memory})
    if not gpus:
        raise MusterError("nvidia-smi lists no GPUs")
    return gpus


def read_links(matrix: str, count: int) -> dict[int, int]:
    """Each linked GPU's group, named by its first GPU. In a group, every pair has an NVLink."""
    links = {}
    for line in re.sub(r"\x1b\[[0-9;]*m", "", matrix).splitlines():
        name, *cells = line.split() or [""]
        if (match := re.fullmatch(r"GPU(\d+)", name)) and "X" in cells[:count]:
            links[int(match[1])] = {n for n, cell in enumerate(cells[:count]) if cell[:2] == "NV"}
    if links.keys() != set(range(count)):
        raise MusterError(f"nvidia-smi topo -m: expected a row for each of {count} GPUs")
    groups: list[set[int]] = []
    for index in range(count):
        if group := next((each for each in groups if each <= links[index]), None):
            group.add(index)
        else:
            groups.append({index})
    return {index: min(group) for group in groups if len(group) > 1 for index in group}


def _smi(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["nvidia-smi", *arguments], capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
        )
    except FileNotFoundError:
        raise MusterError("nvidia-smi is not on PATH; run this on the GPU node") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MusterError(f"nvidia-smi: {error}") from error
    if done.returncode:
        raise MusterError(f"nvidia-smi failed: {(done.stderr or done.stdout).strip()[:500]}")
    return done.stdout


async def _write(node: str, gpus: list[Json]) -> None:
    from scheduler.kube import kinds
    from scheduler.kube.client import KubeClient
    from scheduler.kube.errors import ApiError

    kube = await KubeClient.connect(os.environ.get("KUBECONFIG") or None)
    change = {"metadata": {"annotations": {_ANNOTATION: json.dumps(gpus)}}}
    try:
        await kube.patch(kinds.NODE, None, node, change)
    except (ApiError, ValueError) as error:
        raise MusterError(f"node {node}: {error}") from error
    finally:
        await kube.close()
