"""Volumes as folders on the host. Nothing is mounted: paths in the pod's spec are rewritten."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from orchestrator.sandbox.agent.objects import Json
from orchestrator.sandbox.agent.runtime.sources import MissingSourceError, Sources

_FILE_SOURCES = ("configMap", "secret", "downwardAPI")
_SIMULATED = (*_FILE_SOURCES, "projected", "emptyDir", "hostPath")
_SERVICE_ACCOUNT_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def own_mounts(container: Json) -> list[Json]:
    """Its mounts, less the token that Kubernetes adds to every pod."""
    mounts = container.get("volumeMounts", [])
    return [mount for mount in mounts if mount["mountPath"] != _SERVICE_ACCOUNT_MOUNT]


def is_simulated(volume: Json) -> bool:
    return any(kind in volume for kind in _SIMULATED)


async def materialise(
    volume: Json, folder: Path, sources: Sources, rewrite: Callable[[str], str]
) -> Path:
    """Returns the volume's place on the host. `rewrite` edits the text of ConfigMap entries."""
    if "hostPath" in volume:
        return Path(volume["hostPath"]["path"])
    if folder.exists():
        return folder
    files: dict[str, tuple[bytes, int]] = {}
    projected = volume.get("projected", {})
    for holder in projected.get("sources") or [volume]:
        for kind in holder.keys() & _FILE_SOURCES:
            source = {"defaultMode": projected.get("defaultMode", 0o644), **holder[kind]}
            for path, (content, mode) in (await _files(kind, source, sources)).items():
                edit = kind == "configMap"
                files[path] = os.fsencode(rewrite(os.fsdecode(content))) if edit else content, mode
    # Another container of the pod may have got here during the reads above.
    if not folder.exists():
        folder.mkdir(parents=True)
        for path, (content, mode) in files.items():
            file = folder / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            # The owner must be able to read it; group and others have no business with a Secret.
            file.chmod(mode & 0o700 | 0o400)
    return folder


def refresh_downward(volume: Json, folder: Path, sources: Sources) -> None:
    """A pod's labels and annotations may change while it runs."""
    for item in volume.get("downwardAPI", {}).get("items", ()):
        file, content = folder / item["path"], sources.downward(item).encode()
        if file.exists() and file.read_bytes() != content:
            draft = file.with_name(f"..{file.name}")
            draft.write_bytes(content)
            draft.chmod(file.stat().st_mode)
            draft.replace(file)


async def _files(kind: str, source: Json, sources: Sources) -> dict[str, tuple[bytes, int]]:
    mode = source["defaultMode"]
    if kind == "downwardAPI":
        return {
            item["path"]: (sources.downward(item).encode(), item.get("mode", mode))
            for item in source.get("items", [])
        }
    name = source.get("secretName") or source["name"]
    entries = await sources.data(kind.lower(), name, source.get("optional"))
    files = {}
    for item in source.get("items") or [{"key": key, "path": key} for key in entries]:
        if item["key"] in entries:
            files[item["path"]] = entries[item["key"]], item.get("mode", mode)
        elif not source.get("optional"):
            raise MissingSourceError(f'couldn\'t find key {item["key"]} in {kind} "{name}"')
    return files


def path_rewriter(places: Mapping[str, Path]) -> Callable[[str], str]:
    """Replaces whole paths, and the beginnings of longer paths, wherever they stand in a text."""
    targets = {path.rstrip("/"): str(place) for path, place in places.items() if path.strip("/")}
    # A text may be rewritten twice, through $(VAR), and a place may lie under a mount path.
    targets = {place: place for place in targets.values()} | targets
    if not targets:
        return lambda text: text
    longest_first = "|".join(map(re.escape, sorted(targets, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w./~}})*])(?:{longest_first})(?![\w.-])")
    return lambda text: pattern.sub(lambda match: targets[match[0]], text)
