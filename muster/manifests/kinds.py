"""Every kind that Muster recognises: jobs with their readers, other objects, and refusals."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from muster.manifests.checks.conform import conform_fields
from muster.manifests.parsing.problems import FieldError, Reading, nearest
from muster.manifests.parsing.shapes import parse_fields
from muster.manifests.parsing.values import resolve
from muster.manifests.readers.batch import read_batch_job
from muster.manifests.readers.cronjob import read_cron_job
from muster.manifests.readers.jobflow import JOB_FLOW, plain_spec, warn_of_annotations
from muster.manifests.readers.jobset import read_jobset
from muster.manifests.readers.kubeflow.jax import read_jax_job
from muster.manifests.readers.kubeflow.mpi import read_mpi_job
from muster.manifests.readers.kubeflow.paddle import read_paddle_job
from muster.manifests.readers.kubeflow.pytorch import read_pytorch_job
from muster.manifests.readers.kubeflow.tensorflow import read_tf_job
from muster.manifests.readers.kubeflow.trainjob import TRAINER, read_train_job
from muster.manifests.readers.kubeflow.xgboost import read_xgboost_job
from muster.manifests.readers.profile import parse_profile
from muster.manifests.readers.ray import read_ray_job
from muster.manifests.readers.volcano import read_volcano_job
from muster.models.job import Job
from muster.values.base import Json

Reader = Callable[[Json, Reading], Job]

JOB_READERS: dict[tuple[str, str], Reader] = {
    ("batch.volcano.sh/v1alpha1", "Job"): read_volcano_job,
    ("batch.volcano.sh/v1alpha1", "CronJob"): partial(read_cron_job, read_volcano_job),
    ("batch/v1", "Job"): read_batch_job,
    ("batch/v1", "CronJob"): partial(read_cron_job, read_batch_job),
    ("jobset.x-k8s.io/v1alpha2", "JobSet"): read_jobset,
    ("kubeflow.org/v1", "JAXJob"): read_jax_job,
    ("kubeflow.org/v1", "MPIJob"): read_mpi_job,
    ("kubeflow.org/v2beta1", "MPIJob"): read_mpi_job,
    ("kubeflow.org/v1", "PaddleJob"): read_paddle_job,
    ("kubeflow.org/v1", "PyTorchJob"): read_pytorch_job,
    ("kubeflow.org/v1", "TFJob"): read_tf_job,
    ("kubeflow.org/v1", "XGBoostJob"): read_xgboost_job,
    (TRAINER, "TrainJob"): read_train_job,
    ("ray.io/v1", "RayJob"): read_ray_job,
    ("ray.io/v1alpha1", "RayJob"): read_ray_job,
}


class _Object(NamedTuple):
    namespaced: bool
    fields: str = ""
    """Its top-level fields as in `shapes`, where Muster checks them."""


_CLUSTER, _NAMESPACED = _Object(False), _Object(True)
_OBJECTS = {
    ("", "Node"): _Object(False, "spec:NodeSpec status:NodeStatus"),
    ("", "Pod"): _Object(True, "spec:PodSpec status:{any}"),
    ("", "ResourceQuota"): _Object(True, "spec:QuotaSpec"),
    ("", "PersistentVolumeClaim"): _Object(True, "spec:ClaimSpec"),
    ("", "ConfigMap"): _Object(True, "data:{text} binaryData:{text} immutable:bool"),
    ("", "Namespace"): _CLUSTER,
    ("", "PersistentVolume"): _CLUSTER,
    ("", "LimitRange"): _NAMESPACED,
    ("", "Secret"): _NAMESPACED,
    ("", "Service"): _NAMESPACED,
    ("", "ServiceAccount"): _NAMESPACED,
    ("scheduling.k8s.io", "PriorityClass"): _Object(
        False, "value:int globalDefault:bool description preemptionPolicy"
    ),
    ("scheduling.volcano.sh", "Queue"): _Object(False, "spec:VolcanoQueueSpec"),
    ("scheduling.volcano.sh", "PodGroup"): _Object(True, "spec:{any}"),
    ("scheduling.x-k8s.io", "Queue"): _Object(True, "spec:KubeQueueSpec"),
    ("scheduling.x-k8s.io", "QueueUnit"): _NAMESPACED,
    ("scheduling.x-k8s.io", "PodGroup"): _Object(True, "spec:{any}"),
    ("topology.volcano.sh", "HyperNode"): _CLUSTER,
    ("muster.sh", "Reservation"): _CLUSTER,
    ("flow.volcano.sh", "JobTemplate"): _Object(True, "spec:{any}"),
    ("muster.sh", "Profile"): _NAMESPACED,
    ("policy", "PodDisruptionBudget"): _NAMESPACED,
    ("storage.k8s.io", "StorageClass"): _CLUSTER,
    ("storage.k8s.io", "CSINode"): _CLUSTER,
    ("storage.k8s.io", "CSIDriver"): _CLUSTER,
    ("storage.k8s.io", "CSIStorageCapacity"): _NAMESPACED,
    ("node.k8s.io", "RuntimeClass"): _CLUSTER,
    ("networking.k8s.io", "NetworkPolicy"): _NAMESPACED,
    ("resource.k8s.io", "DeviceClass"): _CLUSTER,
    ("resource.k8s.io", "ResourceSlice"): _CLUSTER,
    ("resource.k8s.io", "ResourceClaim"): _NAMESPACED,
    ("resource.k8s.io", "ResourceClaimTemplate"): _NAMESPACED,
    ("rbac.authorization.k8s.io", "Role"): _NAMESPACED,
    ("rbac.authorization.k8s.io", "RoleBinding"): _NAMESPACED,
    ("rbac.authorization.k8s.io", "ClusterRole"): _CLUSTER,
    ("rbac.authorization.k8s.io", "ClusterRoleBinding"): _CLUSTER,
}
_ENVELOPE = "apiVersion kind metadata:Metadata status:any "
_ALTERNATIVES = {
    "Deployment": "Muster runs jobs that end",
    "StatefulSet": "Muster runs jobs that end",
}
KUEUE = "kueue.x-k8s.io/"


def kind_of(document: Json) -> tuple[str, str] | None:
    """Its apiVersion and kind. A native job has neither."""
    if not document.keys() & {"apiVersion", "kind", "metadata", "spec"}:
        return None
    for field in ("apiVersion", "kind"):
        if not isinstance(document.get(field), str):
            if field not in document and (close := nearest(field, document, 0.7)):
                raise FieldError(close, f"unknown field; did you mean {field!r}?")
            raise FieldError(field, "is required, as text, in a manifest")
    return document["apiVersion"], document["kind"]


def is_other_object(document: object) -> bool:
    """Whether it says that it is of a known kind that is not a job."""
    if not isinstance(document, dict):
        return False
    return (
        str(document.get("apiVersion")).rpartition("/")[0],
        str(document.get("kind")),
    ) in _OBJECTS


def read_kueue_object(document: Json, kind: str, reading: Reading) -> list[Json]:
    """A LocalQueue becomes the namespace's Queue of that name. Kueue's other kinds are left out."""
    if kind != "LocalQueue":
        reading.warn("", f"Kueue's {kind[:60]} is ignored; Muster's quotas are on its own Queues")
        return []
    reading.warn("", "the LocalQueue is read as a Queue, without its ClusterQueue's quotas")
    version = "scheduling.x-k8s.io/v1alpha1"
    queue = {"apiVersion": version, "kind": "Queue", "metadata": document.get("metadata", {})}
    return [read_object(queue | {"spec": {}}, version, "Queue", reading)]


def read_object(document: Json, version: str, kind: str, reading: Reading) -> Json:
    """Check an object that is not a job, and give it the default namespace."""
    known = _OBJECTS.get((version.rpartition("/")[0], kind))
    if known is None:
        raise FieldError("kind", _refusal(version, kind))
    if kind == "Queue":
        _nest_guarantee(document.get("spec"))
    if kind == "JobTemplate" and isinstance(spec := document.get("spec"), dict):
        document["spec"] = plain_spec(spec, "spec", reading)
    unchecked = {} if known.fields else dict.fromkeys(document, "any")
    fields = unchecked | parse_fields(_ENVELOPE + known.fields)
    result: Json = resolve(conform_fields(document, fields, "", reading))
    metadata = result.get("metadata", {})
    if not metadata.get("name"):
        raise FieldError("metadata.name", "is required")
    if known.namespaced and reading.namespace and not metadata.get("namespace"):
        metadata["namespace"] = reading.namespace
    if kind == "PriorityClass" and "value" not in result:
        raise FieldError("value", "is required")
    if kind == "JobTemplate":
        warn_of_annotations(metadata.get("annotations") or {}, reading)
    if kind == "Profile":
        result["spec"] = parse_profile(document, reading).stored
    return result


def _nest_guarantee(spec: object) -> None:
    """Some of Volcano's documents put the amounts straight under `guarantee`."""
    if isinstance(spec, dict) and isinstance(amounts := spec.get("guarantee"), dict):
        flat = not any(isinstance(amount, dict) for amount in amounts.values())
        if amounts and flat and "resource" not in amounts:
            spec["guarantee"] = {"resource": amounts}


def _refusal(version: str, kind: str) -> str:
    refusal = f"{kind[:60]} ({version[:60]}) is not supported"
    if kind in _ALTERNATIVES:
        return f"{refusal}; {_ALTERNATIVES[kind]}"
    known = [
        *JOB_READERS,
        JOB_FLOW,
        *((f"{group or 'core'} group", name) for group, name in _OBJECTS),
    ]
    if versions := [each for each, name in known if name == kind]:
        return f"{refusal}; its apiVersion must be {' or '.join(versions)}"
    if close := nearest(kind, (name for _, name in known), 0.8):
        return f"{refusal}; did you mean {close!r}?"
    return f"{refusal}; the job kinds are {', '.join(sorted({name for _, name in JOB_READERS}))}"
