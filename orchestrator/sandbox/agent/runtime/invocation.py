"""Turns a container's spec into the command line, environment and folder of a host process."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.sandbox.agent.objects import Json, all_containers, hostname
from orchestrator.sandbox.agent.runtime.environment import (
    base_environment,
    declared_environment,
    expand,
)
from orchestrator.sandbox.agent.runtime.peers import Peers
from orchestrator.sandbox.agent.runtime.sources import Sources
from orchestrator.sandbox.agent.runtime.volumes import (
    is_simulated,
    materialise,
    own_mounts,
    path_rewriter,
)

TERMINATION_LOG_VARIABLE = "MUSTER_TERMINATION_LOG"
_NOT_RUN = ("livenessProbe", "readinessProbe", "startupProbe")


@dataclass(frozen=True)
class Invocation:
    """How to start the process of one container."""

    command: list[str]
    env: dict[str, str]
    cwd: Path
    termination_log: Path
    rewrite_paths: Callable[[str], str]

    def translate(self, command: Sequence[str]) -> list[str]:
        """Another command for this container, with its mounts' places on the host."""
        return [self.rewrite_paths(word) for word in command]


async def prepare(container: Json, sources: Sources, peers: Peers | None, home: Path) -> Invocation:
    """`home` is the pod's own folder."""
    member = hostname(sources.pod)
    variables = await declared_environment(container, sources)
    if peers:
        variables = peers.rewrite_environment(variables, container, member)

    termination_log = home / f"{container['name']}.termination"
    places = await _mounted_places(container, variables, sources, peers, home)
    places[container.get("terminationMessagePath", "/dev/termination-log")] = termination_log
    rewrite_paths = path_rewriter(places)
    variables = {name: rewrite_paths(value) for name, value in variables.items()}
    variables[TERMINATION_LOG_VARIABLE] = str(termination_log)

    words = [*container["command"], *container.get("args", [])]
    command = [rewrite_paths(expand(word, variables)) for word in words]
    if peers:
        command = peers.rewrite_command(command, member)

    work = home / "work"
    cwd = work / rewrite_paths(container.get("workingDir", ""))
    if not cwd.is_dir() and not cwd.is_relative_to(home):
        # A runtime would create it inside the container, so it must not appear on the host.
        cwd = work / cwd.resolve().relative_to("/")
    for folder in (work, cwd):
        folder.mkdir(parents=True, exist_ok=True)
    termination_log.write_bytes(b"")
    env = base_environment(member, work) | variables
    return Invocation(command, env, cwd, termination_log, rewrite_paths)


def warnings(pod: Json) -> dict[str, str]:
    """What the sandbox does differently for this pod, by Event reason."""
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
    containers = all_containers(pod)
    mounts = {
        mount["mountPath"]: is_simulated(volumes[mount["name"]])
        for container in containers
        for mount in own_mounts(container)
    }
    subjects = {
        "MountSimulated": (
            "The sandbox mounts nothing. It rewrites these paths in command, args and env",
            [path for path, simulated in mounts.items() if simulated],
        ),
        "MountIgnored": (
            "The sandbox cannot provide these mounts, so the paths are the host's",
            [path for path, simulated in mounts.items() if not simulated],
        ),
        "FieldIgnored": (
            "The sandbox does not run",
            [name for name in _NOT_RUN if any(name in container for container in containers)]
            + ["lifecycle"] * any(map(_has_other_hooks, containers)),
        ),
    }
    return {
        reason: f"{text}: {', '.join(names)}" for reason, (text, names) in subjects.items() if names
    }


def _has_other_hooks(container: Json) -> bool:
    """Only commands are run."""
    return any("exec" not in hook for hook in container.get("lifecycle", {}).values())


async def _mounted_places(
    container: Json, variables: Mapping[str, str], sources: Sources, peers: Peers | None, home: Path
) -> dict[str, Path]:
    volumes = {volume["name"]: volume for volume in sources.pod["spec"].get("volumes", [])}
    places = {}
    for mount in own_mounts(container):
        volume = volumes[mount["name"]]
        if is_simulated(volume):
            folder = home / "volumes" / volume["name"]
            root = await materialise(volume, folder, sources, peers.rewrite_text if peers else str)
            part = mount.get("subPath") or expand(mount.get("subPathExpr", ""), variables)
            place = places[mount["mountPath"]] = root / part
            if root == folder and not place.exists():
                place.mkdir(parents=True)
    return places
