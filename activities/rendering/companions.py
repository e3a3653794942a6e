"""Builds what a job's pods need beside them: Service, NetworkPolicy, host lists, key, claims."""

import base64

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from activities.rendering import peers, scripts
from activities.rendering.workspace import files_secret, files_secret_name
from muster.manifests.checks.plugins import Options, plugin_options, script_options
from muster.models.job import Job, Task
from muster.values.base import Json


def build_companions(job: Job) -> list[Json]:
    """Each call makes a new ssh key, so create these once and keep them out of history."""
    plugins = plugin_options(job)
    objects = []
    if job.has_peers:
        eager = plugins.get("svc", {}).get("publish-not-ready-addresses") != "false"
        spec = {
            "clusterIP": "None",
            "selector": peers.service_selector(job),
            "publishNotReadyAddresses": eager,
        }
        objects.append(_object(job, "Service", peers.subdomain(job), spec=spec))
    if "svc" in plugins:
        data = _host_lists(job, plugins["svc"])
        objects.append(_object(job, "ConfigMap", f"{job.name}-svc", data=data))
        if plugins["svc"]["disable-network-policy"] == "false":
            objects.append(_network_policy(job))
    if plugins.get("mpi", {}).get("implementation"):
        data = _mpi_files(job, plugins["mpi"])
        objects.append(_object(job, "ConfigMap", f"{job.name}-mpi", data=data))
    if "ssh" in plugins:
        data = _ssh_files(job, plugins["ssh"])
        objects.append(_object(job, "Secret", f"{job.name}-ssh", data=data))
    if script_options(job).get("slots"):
        data = scripts.tool_files(job)
        objects.append(_object(job, "ConfigMap", f"{job.name}-tools", data=data))
        if peers.world_size(job) > 1:
            objects.append(_object(job, "Secret", f"{job.name}-agent", data=scripts.agent_secret()))
    if job.has_files:
        objects.append(_object(job, "Secret", files_secret_name(job.name), data=files_secret()))
    return objects


def build_claims(job: Job) -> list[Json]:
    return [
        _object(job, "PersistentVolumeClaim", name, spec=volume.volume_claim)
        for position, volume in enumerate(job.volumes or ())
        if volume.volume_claim is not None and (name := claim_name(job, position))
    ]


def claim_name(job: Job, position: int) -> str | None:
    volume = (job.volumes or [])[position]
    if volume.volume_claim_name or volume.volume_claim is None:
        return volume.volume_claim_name
    return f"{job.name}-pvc-{position}"


def host_key(task: Task) -> str:
    """Volcano spells a task's name with underscores, in variables and file names alike."""
    return task.name.replace("-", "_")


def _object(job: Job, kind: str, name: str, **body: object) -> Json:
    metadata = {"name": name, "namespace": job.namespace, "labels": {"muster.sh/job": job.name}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **body}


def _network_policy(job: Job) -> Json:
    """As Volcano's: only the job's own pods may connect to its pods."""
    labels = {"volcano.sh/job-name": job.name, "volcano.sh/job-namespace": job.namespace}
    own = {"podSelector": {"matchLabels": labels}}
    spec = {**own, "ingress": [{"from": [own]}], "policyTypes": ["Ingress"]}
    return _object(job, "NetworkPolicy", job.name, apiVersion="networking.k8s.io/v1", spec=spec)


def _host_lists(job: Job, options: Options) -> dict[str, str]:
    data = {}
    for task in job.tasks:
        hosts, key = peers.hosts(job, task), host_key(task)
        data[f"{key}.host"] = "\n".join(hosts)
        if options["inject-hosts-env"] == "true":
            data[f"{task.name}.host"] = data[f"{key}.host"]
            data[f"VC_{key.upper()}_HOSTS"] = ",".join(hosts)
            data[f"VC_{key.upper()}_NUM"] = str(len(hosts))
    return data


def _mpi_files(job: Job, options: Options) -> dict[str, str]:
    roles = ("master", "worker") if options["master-is-worker"] == "true" else ("worker",)
    hosts = [host for role in roles for host in peers.hosts_of_role(job, options[role])]
    separator = " slots=" if options["implementation"] == "OpenMPI" else ":"
    return {
        "hostfile": "".join(f"{host}{separator}{options['slots']}\n" for host in hosts),
        "discover_hosts.sh": "#!/bin/sh\n" + "".join(f"echo {host}\n" for host in hosts),
    }


def _ssh_files(job: Job, options: Options) -> dict[str, str]:
    # Images expect the name id_rsa, and ssh takes any kind of key under it. This kind is instant.
    key = ec.generate_private_key(ec.SECP256R1())
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    port = "" if options["ssh-port"] == "22" else f"Port {options['ssh-port']}\n"
    config = (
        f"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n{port}"
        f"Host {job.name}-* !*.*\n  HostName %h.{peers.subdomain(job)}\n"
    )
    files = {
        "id_rsa": private,
        "id_rsa.pub": public + b"\n",
        "authorized_keys": public + b"\n",
        "config": config.encode(),
    }
    return {name: base64.b64encode(content).decode() for name, content in files.items()}
