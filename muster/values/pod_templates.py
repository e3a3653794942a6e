"""Small edits to a well-typed pod template, which may still be empty."""

import math
import re

from muster.values.base import Json
from muster.values.duration import parse_duration


def section(mapping: Json, *keys: str) -> Json:
    """The mapping under `keys`, added where it is missing."""
    for key in keys:
        mapping = mapping.setdefault(key, {})
    return mapping


def first_container(template: Json) -> Json:
    containers: list[Json] = section(template, "spec").setdefault("containers", [])
    if not containers:
        containers.append({})
    return containers[0]


def set_resource(template: Json, side: str, name: str, amount: str) -> None:
    """Set one of the first container's `requests` or `limits`."""
    section(first_container(template), "resources", side)[name] = amount


def add_volume(template: Json, text: str) -> None:
    """Mount `CLAIM:PATH[:ro]`, or an empty directory at `PATH`, in the first container."""
    if not (match := re.fullmatch("(?:([a-z0-9][-a-z0-9.]*):)?(/[^:]*)(?::(ro|rw))?", text)):
        raise ValueError(f"expected CLAIM:/path, CLAIM:/path:ro or /path, not {text[:60]!r}")
    claim, path, mode = match.groups()
    volumes = section(template, "spec").setdefault("volumes", [])
    source = {"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}}
    # A pod may name a claim only once.
    volume = next((each for each in volumes if claim and source.items() <= each.items()), None)
    if volume is None:
        volumes.append(volume := {"name": f"volume-{len(volumes)}", **source})
    mount = {"name": volume["name"], "mountPath": path} | (
        {"readOnly": True} if mode == "ro" else {}
    )
    first_container(template).setdefault("volumeMounts", []).append(mount)


def set_grace(template: Json, duration: str) -> None:
    """The time between SIGTERM and SIGKILL."""
    section(template, "spec")["terminationGracePeriodSeconds"] = math.ceil(parse_duration(duration))


def pod_deadline(spec: Json, run_limit: float) -> int:
    """The `activeDeadlineSeconds` with which a pod keeps to both its own and this limit."""
    limit = math.ceil(min(run_limit, 2**31 - 1))
    return min(limit, int(spec.get("activeDeadlineSeconds", limit)))
