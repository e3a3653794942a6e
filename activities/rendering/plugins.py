"""What each plugin adds to a pod. `muster.manifests.checks.plugins` lists their options."""

from collections.abc import Callable

from activities.rendering import frameworks, peers, scripts
from activities.rendering.companions import host_key
from activities.rendering.draft import PodDraft
from muster.manifests.checks.plugins import Options, pods_per_job

_SSH_FILES = ("id_rsa", "id_rsa.pub", "authorized_keys", "config")
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


def _env(pod: PodDraft, options: Options) -> None:
    pod.export(VC_TASK_INDEX=pod.index, VK_TASK_INDEX=pod.index)


def _svc(pod: PodDraft, options: Options) -> None:
    name = f"{pod.job.name}-svc"
    pod.mount("muster-hosts", {"configMap": {"name": name}}, "/etc/volcano")
    if options["inject-hosts-env"] == "false":
        return
    inline = peers.world_size(pod.job) <= peers.MAX_INLINE_PEERS
    for task in pod.job.tasks:
        prefix = f"VC_{host_key(task).upper()}"
        pod.export(**{f"{prefix}_NUM": task.total})
        key = f"{prefix}_HOSTS"
        if inline:
            pod.export(**{key: ",".join(peers.hosts(pod.job, task))})
        else:
            pod.export_raw(key, valueFrom={"configMapKeyRef": {"name": name, "key": key}})


def _ssh(pod: PodDraft, options: Options) -> None:
    path = options["ssh-key-file-path"]
    secret = {
        "secretName": f"{pod.job.name}-ssh",
        "items": [{"key": name, "path": f".ssh/{name}"} for name in _SSH_FILES],
        # The files belong to root, so another user needs them readable.
        "defaultMode": 0o600 if path == "/root/.ssh" else 0o644,
    }
    pod.mount("muster-ssh", {"secret": secret}, path, subPath=".ssh")


def _batch(pod: PodDraft, options: Options) -> None:
    name = pod.job.name
    pod.labels |= {"job-name": name, "batch.kubernetes.io/job-name": name}
    if options["indexed"] == "true":
        _mark(pod, {_COMPLETION_INDEX: pod.index})
        if len(hostname := f"{name}-{pod.index}") <= 63:
            pod.spec.setdefault("hostname", hostname)


def _jobset(pod: PodDraft, options: Options) -> None:
    job, task = pod.job, pod.task
    size = pods_per_job(job, task) or 1
    child, index = divmod(pod.index, size)
    name = f"{job.name}-{task.name}-{child}"
    counts = [each.total // (pods_per_job(job, each) or 1) for each in job.tasks]
    position = [each.name for each in job.tasks].index(task.name)
    marks: dict[str, object] = {
        "jobset-name": job.name,
        "replicatedjob-name": task.name,
        "replicatedjob-replicas": counts[position],
        "job-index": child,
        "global-replicas": sum(counts),
        "job-global-index": sum(counts[:position]) + child,
    }
    _mark(pod, {f"jobset.sigs.k8s.io/{key}": value for key, value in marks.items()})
    _mark(pod, {_COMPLETION_INDEX: index})
    if options["coordinator"]:
        address = f"{job.name}-{options['coordinator']}.{peers.subdomain(job)}"
        _mark(pod, {"jobset.sigs.k8s.io/coordinator": address})
    if len(name) <= 63:
        pod.labels |= {"job-name": name, "batch.kubernetes.io/job-name": name}
    pod.export(JOB_COMPLETION_INDEX=index)


def _kubeflow(pod: PodDraft, options: Options) -> None:
    job = pod.job
    marks = {"job-name": job.name, "replica-type": pod.task.name, "replica-index": str(pod.index)}
    pod.labels |= {f"training.kubeflow.org/{key}": value for key, value in marks.items()}
    pod.export(PYTHONUNBUFFERED=1)
    if job.has_peers:  # Under Kubeflow a peer answers to `<job>-<role>-<index>` alone.
        searches = pod.spec.setdefault("dnsConfig", {}).setdefault("searches", [])
        searches.append(f"{job.name}.{job.namespace}.svc.cluster.local")


def _mark(pod: PodDraft, marks: dict[str, object]) -> None:
    """As both annotation and label, since programs read either through field references."""
    for key, value in marks.items():
        pod.annotations[key] = text = str(value)
        if len(text) <= 63:
            pod.labels[key] = text


PLUGINS: dict[str, Callable[[PodDraft, Options], None]] = {
    "env": _env,
    "svc": _svc,
    "ssh": _ssh,
    "batch": _batch,
    "jobset": _jobset,
    "kubeflow": _kubeflow,
    "lsf": scripts.lsf,
    "slurm": scripts.slurm,
    "pytorch": frameworks.pytorch,
    "tensorflow": frameworks.tensorflow,
    "mpi": frameworks.mpi,
    "ray": frameworks.ray,
    "xgboost": frameworks.xgboost,
    "paddle": frameworks.paddle,
    "jax": frameworks.jax,
}
