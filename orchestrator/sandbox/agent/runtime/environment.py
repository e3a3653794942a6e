"""A container's environment variables."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from orchestrator.sandbox.agent.objects import Json
from orchestrator.sandbox.agent.runtime.sources import MissingSourceError, Sources

_INHERITED = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
_OPEN_MPI = {
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "127.0.0.0/8",
    "OMPI_MCA_oob_tcp_if_include": "127.0.0.0/8",
}
"""It names its shared memory after the machine, which all pods have in common here."""
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Kubernetes' rule: $(NAME) is replaced if it is defined, and $$ is one $."""
    return _REFERENCE.sub(
        lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text
    )


def base_environment(hostname: str, home: Path) -> dict[str, str]:
    """What an image and a runtime would provide. The host's other variables stay out."""
    path = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    inherited |= _OPEN_MPI
    return {**inherited, "PATH": os.pathsep.join(path), "HOME": str(home), "HOSTNAME": hostname}


async def declared_environment(container: Json, sources: Sources) -> dict[str, str]:
    variables: dict[str, str] = {}
    for bundle in container.get("envFrom", []):
        kind = "configmap" if "configMapRef" in bundle else "secret"
        reference = bundle.get("configMapRef") or bundle["secretRef"]
        entries = await sources.data(kind, reference["name"], reference.get("optional"))
        for key, content in entries.items():
            variables[bundle.get("prefix", "") + key] = os.fsdecode(content)
    for variable in container.get("env", []):
        if not variable.get("valueFrom"):
            variables[variable["name"]] = expand(variable.get("value", ""), variables)
        elif (value := await _read(variable["valueFrom"], container, sources)) is not None:
            variables[variable["name"]] = value
    return variables


async def _read(source: Json, container: Json, sources: Sources) -> str | None:
    reference = source.get("configMapKeyRef") or source.get("secretKeyRef")
    if not reference:
        return sources.downward(source, container["name"])
    kind = "configmap" if "configMapKeyRef" in source else "secret"
    name, key, optional = reference["name"], reference["key"], reference.get("optional")
    entries = await sources.data(kind, name, optional)
    if key in entries:
        return os.fsdecode(entries[key])
    if optional:
        return None
    raise MissingSourceError(f'couldn\'t find key {key} in {kind} "{name}"')
