"""What a pod may reach: the host, service accounts and storage.

The defaults refuse all that Kubernetes' Baseline Pod Security Standard refuses, and a little more.
"""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from pydantic import Field, field_validator

from muster.values.base import Json, Spec

_ORDINARY_VOLUMES = frozenset(
    "configMap downwardAPI emptyDir ephemeral image persistentVolumeClaim projected secret".split()  # noqa: SIM905
)
_ORDINARY_CAPABILITIES = frozenset(
    """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID
    SETPCAP SETUID SYS_CHROOT""".split()  # noqa: SIM905
)
_SAFE_SYSCTLS = (
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_*",
    "net.ipv4.tcp_[rw]mem",
    "net.ipv4.tcp_syncookies",
)
_SELINUX_TYPES = ("", "container_t", "container_init_t", "container_kvm_t", "container_engine_t")
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"


def listed(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class PodRights(Spec):
    """The host features, service accounts and storage that a namespace's pods may use."""

    service_accounts: list[str] = Field(default=["default"])
    privileged: bool = False
    host_network: bool = False
    host_paths: list[str] = Field(default=[])
    capabilities: list[str] = Field(default=[])
    volume_types: list[str] = Field(default=[])
    storage_classes: list[str] = Field(default=["*"])
    persistent_volumes: list[str] = Field(default=[])

    @field_validator("host_paths")
    @classmethod
    def _absolute(cls, paths: list[str]) -> list[str]:
        if not all(path.startswith("/") for path in paths):
            raise ValueError("each must be an absolute path")
        return paths

    def pod_violations(self, pod: Json) -> Iterator[str]:
        """Each is `field: what it asks for (the setting that would allow it)`."""
        spec = pod.get("spec") or {}
        account = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
        if not listed(account, self.service_accounts):
            yield f"spec.serviceAccountName: {account!r} (serviceAccounts)"
        if not self.privileged:
            yield from (f"{field} (privileged)" for field in _privileges(pod))
        if not self.host_network:
            yield from (f"{field} (hostNetwork)" for field in _host_networking(spec))
        for path, container in _containers(spec):
            for name in _at(container, "securityContext", "capabilities").get("add") or ():
                if name not in _ORDINARY_CAPABILITIES and not listed(name, self.capabilities):
                    yield f"{path}.securityContext.capabilities.add: {name} (capabilities)"
        for volume in spec.get("volumes") or ():
            for violation in self._volume_violations(volume):
                yield f"spec.volumes[{volume.get('name')}].{violation}"

    def claim_violations(self, claim: Json) -> Iterator[str]:
        """A claim that names no class gets the cluster's default, which is always allowed."""
        storage_class, volume = claim.get("storageClassName"), claim.get("volumeName")
        if storage_class is not None and not listed(str(storage_class), self.storage_classes):
            yield f"storageClassName: {storage_class!r} (storageClasses)"
        if volume and not listed(str(volume), self.persistent_volumes):
            yield f"volumeName: {volume!r} (persistentVolumes)"

    def _volume_violations(self, volume: Json) -> Iterator[str]:
        for kind, source in volume.items():
            if kind == "name" or source is None:
                continue
            if kind == "hostPath":
                if not self._allows_host_path(str(source.get("path"))):
                    yield f"hostPath: {source.get('path')!r} (hostPaths)"
            elif kind == "ephemeral":
                for violation in self.claim_violations(_at(source, "volumeClaimTemplate", "spec")):
                    yield f"ephemeral.volumeClaimTemplate.spec.{violation}"
            elif kind not in _ORDINARY_VOLUMES and not listed(kind, self.volume_types):
                yield f"{kind}: a volume of this type (volumeTypes)"

    def _allows_host_path(self, text: str) -> bool:
        path = PurePosixPath(text)
        return ".." not in path.parts and any(map(path.is_relative_to, self.host_paths))


def _containers(spec: Json) -> Iterator[tuple[str, Json]]:
    for part in ("initContainers", "containers", "ephemeralContainers"):
        for container in spec.get(part) or ():
            yield f"spec.{part}[{container.get('name')}]", container


def _privileges(pod: Json) -> Iterator[str]:
    spec = pod.get("spec") or {}
    yield from (f"spec.{field}: true" for field in ("hostPID", "hostIPC") if spec.get(field))
    for path, holder in [("spec", spec), *_containers(spec)]:
        for loosening in _loosenings(_at(holder, "securityContext")):
            yield f"{path}.securityContext.{loosening}"
    for name, profile in _at(pod, "metadata", "annotations").items():
        if name.startswith(_APPARMOR) and profile == "unconfined":
            yield f"metadata.annotations[{name}]: unconfined"


def _loosenings(context: Json) -> Iterator[str]:
    if context.get("privileged"):
        yield "privileged: true"
    if _at(context, "windowsOptions").get("hostProcess"):
        yield "windowsOptions.hostProcess: true"
    if context.get("procMount") not in (None, "Default"):
        yield f"procMount: {context['procMount']}"
    for profile in ("seccompProfile", "appArmorProfile"):
        if _at(context, profile).get("type") == "Unconfined":
            yield f"{profile}: Unconfined"
    labels = _at(context, "seLinuxOptions")
    if labels.get("user") or labels.get("role") or (labels.get("type") or "") not in _SELINUX_TYPES:
        yield "seLinuxOptions: a user, role or type of its own"
    for sysctl in context.get("sysctls") or ():
        if not listed(str(sysctl.get("name")), _SAFE_SYSCTLS):
            yield f"sysctls: {sysctl.get('name')}"


def _host_networking(spec: Json) -> Iterator[str]:
    if spec.get("hostNetwork"):
        yield "spec.hostNetwork: true"
        return
    for path, container in _containers(spec):
        for port in container.get("ports") or ():
            if port.get("hostPort"):
                yield f"{path}.ports.hostPort: {port['hostPort']}"
        # The kubelet makes these requests, from the host's network.
        probes = {name: container.get(name) for name in container if name.endswith("Probe")}
        for name, handler in (probes | _at(container, "lifecycle")).items():
            for action in ("httpGet", "tcpSocket"):
                if host := _at(handler, action).get("host"):
                    yield f"{path}.{name}.{action}.host: {host!r}"


def _at(holder: object, *path: str) -> Json:
    for field in path:
        holder = holder.get(field) if isinstance(holder, dict) else None
    return holder if isinstance(holder, dict) else {}
