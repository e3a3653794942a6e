"""Gives a pod its job's files: a volume, a container that fills it, and a sidecar that saves it."""

import base64
import io
import posixpath
import re
import secrets
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from activities.rendering.supervisor import filled
from muster.files.hooks import HOLD, POST_START, PRE_STOP
from muster.files.listing import is_inner_path
from muster.manifests.checks.artifacts import file_layout
from muster.manifests.checks.plugins import script_options
from muster.models.files import (
    ENDING,
    FETCHER,
    HOLDER,
    KEEPER,
    SAVE_AFTER_END,
    SAVE_AFTER_GRACE,
    WORKSPACE,
    workspace_of,
)
from muster.models.job import Job
from muster.models.wire import API_ROOT
from muster.values.base import Json
from muster.values.quantity import parse_quantity
from muster.values.scalars import literal
from scheduler.health.silence import SILENCE_LIMIT

GRACE = "muster.sh/grace"
"""The grace period with which Muster stops a pod whose spec has a longer one."""
FILES_LABEL = "muster.sh/files"
"""For network policies: these pods call Muster's API."""
_PROGRAM, _STATE = "/muster/agent", "/muster/state"
_ENDING_FOLDER, _ENDING_FILE = "/muster/ending", "/muster/ending/how"
_VOLUME = "muster-work"
_CERTIFICATE = re.compile("-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----\n?")
_IDENTITY = (
    *("runAsUser", "runAsGroup", "runAsNonRoot", "seccompProfile", "seLinuxOptions"),
    *("allowPrivilegeEscalation", "capabilities"),
)


@dataclass(frozen=True)
class FileAgent:
    """The image and size of the added containers, and how they reach Muster."""

    url: str
    image: str
    requests: Mapping[str, str]
    certificate_file: Path | None

    def trusted(self) -> str:
        """The API's own chain, and the `ca.crt` beside it. A key in those files stays here."""
        chain = self.certificate_file
        present = filter(Path.exists, [chain, chain.with_name("ca.crt")] if chain else [])
        return "\n".join(_CERTIFICATE.findall("".join(file.read_text() for file in present)))


def files_secret_name(job: str) -> str:
    return f"{job}-files"


def files_secret() -> dict[str, str]:
    data = {"token": secrets.token_hex(32).encode(), "agent.zip": _agent()}
    return {name: base64.b64encode(content).decode() for name, content in data.items()}


def add_workspace(pod: Json, job: Job, index: int, agent: FileAgent, saves: bool) -> None:
    spec = pod["spec"]
    first = spec["containers"][0]
    mounts, kept = file_layout(job, first)
    if "" in mounts.values():
        kept += _output_files(job, index)
        first["workingDir"] = posixpath.join(workspace_of(first), first.get("workingDir") or "")
        first["workingDir"] = posixpath.normpath(first["workingDir"])
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        own = container.setdefault("volumeMounts", [])
        own += [
            {"name": _VOLUME, "mountPath": path, **({"subPath": folder} if folder else {})}
            for path, folder in mounts.items()
            if all(each.get("mountPath") != path for each in own)
        ]
    program = {"secretName": files_secret_name(job.name), "defaultMode": 0o444}
    program["items"] = [{"key": "agent.zip", "path": "agent.zip"}]
    spec["volumes"] = [
        *spec.get("volumes", ()),
        {"name": _VOLUME, "emptyDir": {}},
        {"name": "muster-state", "emptyDir": {}},
        {"name": "muster-agent", "secret": program},
    ]
    added = [_container(FETCHER, _command("fetch"), spec, job, agent)]
    if saves and kept:
        # Kubernetes stops a sidecar after the other containers, and ignores how it exits.
        keeper = _container(KEEPER, _command("keep", *kept), spec, job, agent)
        # A pod has one grace period for all. The scheduler reads it from here, so it plans for it.
        grace = spec.get("terminationGracePeriodSeconds", 30)
        spec["terminationGracePeriodSeconds"] = grace + SAVE_AFTER_GRACE
        settings = {
            "MUSTER_GRACE": grace,
            "MUSTER_KILL_AFTER": grace + SAVE_AFTER_GRACE,
            "MUSTER_TERMINATION_LOG": "/dev/termination-log",
        }
        keeper["env"] += [{"name": name, "value": str(value)} for name, value in settings.items()]
        if spec.get("restartPolicy") != "Always":
            _add_holder(pod, keeper, agent)
        hooks = {
            name: {"exec": {"command": ["python3", "-I", "-S", "-c", code, _STATE]}}
            for name, code in (("postStart", POST_START), ("preStop", PRE_STOP))
        }
        added.append(keeper | {"restartPolicy": "Always", "lifecycle": hooks})
    spec["initContainers"] = [*added, *spec.get("initContainers", ())]
    if spec.get("hostNetwork"):
        spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    pod["metadata"]["labels"][FILES_LABEL] = "true"


def _add_holder(pod: Json, keeper: Json, agent: FileAgent) -> None:
    """A kubelet ends a pod when its last ordinary container does, whatever a sidecar is doing."""
    spec = pod["spec"]
    pod["metadata"].get("annotations", {}).pop(ENDING, None)  # A template may be such a pod's copy.
    field = {"fieldPath": f"metadata.annotations['{ENDING}']"}
    item = {"path": posixpath.basename(_ENDING_FILE), "fieldRef": field}
    spec["volumes"].append({"name": "muster-ending", "downwardAPI": {"items": [item]}})
    mount = {"name": "muster-ending", "mountPath": _ENDING_FOLDER}
    keeper["volumeMounts"].append(mount)
    keeper["env"].append({"name": "MUSTER_ENDING_FILE", "value": _ENDING_FILE})
    holder = {
        "name": HOLDER,
        "image": agent.image,
        "command": ["python3", "-I", "-S", "-c", HOLD, _STATE, _ENDING_FILE],
        "env": [],
        "resources": _resources(spec["containers"][0], agent.requests, "100m", "64Mi"),
        "securityContext": _security_context(spec),
        "volumeMounts": [{"name": "muster-state", "mountPath": _STATE}, dict(mount)],
    }
    spec["containers"] = [*spec["containers"], holder]


def allow_time_to_save(pod: Json) -> None:
    """When a last save is overtaken by the run limit, the pod's grace period is all that it has.

    So the pod gets a longer one, and Muster uses the shorter when it deletes the pod. Not where
    the kubelet ends it at a run limit or a silence limit, since a program could then outstay that.
    """
    spec, annotations = pod["spec"], pod["metadata"]["annotations"]
    annotations.pop(GRACE, None)
    saves = any(each["name"] == KEEPER for each in spec.get("initContainers", ()))
    if saves and "activeDeadlineSeconds" not in spec and SILENCE_LIMIT not in annotations:
        grace = spec.get("terminationGracePeriodSeconds", 30)
        annotations[GRACE] = str(grace)
        spec["terminationGracePeriodSeconds"] = max(grace, SAVE_AFTER_END)


def _output_files(job: Job, index: int) -> list[str]:
    outputs, directory = job.output_files, script_options(job).get("directory", "")
    written = filter(None, (outputs.stdout, outputs.stderr) if outputs else ())
    paths = (posixpath.normpath(filled(posixpath.join(directory, p), job, index)) for p in written)
    return list(filter(is_inner_path, paths))


def _command(action: str, *patterns: str) -> list[str]:
    words = ["python3", "-I", f"{_PROGRAM}/agent.zip", action, WORKSPACE, _STATE, *patterns]
    return list(map(literal, words))


def _container(name: str, command: list[str], spec: Json, job: Job, agent: FileAgent) -> Json:
    token = {"name": files_secret_name(job.name), "key": "token"}
    url = f"{agent.url.rstrip('/')}{API_ROOT}/pod-files/{job.key}"
    places = {_VOLUME: WORKSPACE, "muster-state": _STATE, "muster-agent": _PROGRAM}
    return {
        "name": name,
        "image": agent.image,
        "command": command,
        "env": [
            {"name": "MUSTER_FILES_URL", "value": literal(url)},
            {"name": "MUSTER_FILES_CA", "value": agent.trusted()},
            {"name": "MUSTER_FILES_TOKEN", "valueFrom": {"secretKeyRef": token}},
            {"name": "MUSTER_POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "MUSTER_POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
        ],
        "resources": _resources(spec["containers"][0], agent.requests, "250m", "256Mi"),
        "securityContext": _security_context(spec),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": volume, "mountPath": path} for volume, path in places.items()],
    }


def _resources(first: Json, own: Mapping[str, str], cpu: str, memory: str) -> Json:
    """It sleeps while the job runs, so it asks for little, unless the pod would lose its class."""

    def at_least(**amounts: str) -> Json:
        return {name: max(own[name], each, key=parse_quantity) for name, each in amounts.items()}

    resources = first.get("resources", {})
    limits = resources.get("limits", {})
    requests = limits | resources.get("requests", {})
    if all(
        name in limits and parse_quantity(limits[name]) == parse_quantity(requests[name])
        for name in ("cpu", "memory")
    ):
        return {"limits": at_least(cpu=cpu, memory=memory)}
    # A quota on CPU limits refuses a container that has none.
    cpu_limit = {"cpu": "1"} if "cpu" in limits else {}
    return {"requests": dict(own), "limits": at_least(**cpu_limit, memory=memory)}


def _security_context(spec: Json) -> Json:
    """The job's own user, so that it can read the job's files and passes the same admission."""
    own = spec["containers"][0].get("securityContext") or {}
    context = {field: own[field] for field in _IDENTITY if field in own}
    effective = (spec.get("securityContext") or {}) | context
    if effective.get("runAsNonRoot") and "runAsUser" not in effective:
        context["runAsUser"] = 65532
    return context | {"readOnlyRootFilesystem": True}


@cache
def _agent() -> bytes:
    archive, source = io.BytesIO(), files("muster")
    names = sorted(each.name for each in source.joinpath("files").iterdir())
    modules = (f"files/{name.removesuffix('.py')}" for name in names if name.endswith(".py"))
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("__main__.py", "from muster.files.agent import main\nmain()\n")
        packed.writestr("muster/__init__.py", "")
        for module in ("errors", *modules):
            packed.writestr(f"muster/{module}.py", source.joinpath(f"{module}.py").read_bytes())
    return archive.getvalue()
