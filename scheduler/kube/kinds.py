"""The Kubernetes kinds that Muster reads or writes, and their URLs."""

from typing import NamedTuple
from urllib.parse import quote


class Kind(NamedTuple):
    """A kind of Kubernetes object, with what its URLs are made of."""

    api_version: str
    name: str
    plural: str
    custom: bool = False
    """Defined by a CRD, or new in Kubernetes, so a cluster may lack it."""

    def path(self, namespace: str | None = None, name: str | None = None, sub: str = "") -> str:
        parts = ["apis" if "/" in self.api_version else "api", self.api_version]
        if namespace:
            parts += ["namespaces", _segment(namespace)]
        parts.append(self.plural)
        if name is not None:
            parts.append(_segment(name))
        if sub:
            parts.append(sub)
        return "/" + "/".join(parts)


def _segment(text: str) -> str:
    if text in ("", ".", ".."):
        raise ValueError(f"{text!r} is not a Kubernetes name")
    return quote(text, safe="")


CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
EVENT = Kind("v1", "Event", "events")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
NODE = Kind("v1", "Node", "nodes")
POD = Kind("v1", "Pod", "pods")
RESOURCE_QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")
SECRET = Kind("v1", "Secret", "secrets")
SERVICE = Kind("v1", "Service", "services")
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes")
VOLUME_CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
DISRUPTION_BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses")
CSI_DRIVER = Kind("storage.k8s.io/v1", "CSIDriver", "csidrivers")
CSI_NODE = Kind("storage.k8s.io/v1", "CSINode", "csinodes")
STORAGE_CAPACITY = Kind("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities")
DEVICE_CLASS = Kind("resource.k8s.io/v1", "DeviceClass", "deviceclasses", custom=True)
RESOURCE_SLICE = Kind("resource.k8s.io/v1", "ResourceSlice", "resourceslices", custom=True)
RESOURCE_CLAIM = Kind("resource.k8s.io/v1", "ResourceClaim", "resourceclaims", custom=True)
CLAIM_TEMPLATE = Kind(
    "resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates", custom=True
)
HYPER_NODE = Kind("topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes", custom=True)
ROLE_BINDING = Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
ACCESS_REVIEW = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
POD_GROUP = Kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", custom=True)
QUEUE = Kind("scheduling.volcano.sh/v1beta1", "Queue", "queues", custom=True)
NAMESPACE_QUEUE = Kind("scheduling.x-k8s.io/v1alpha1", "Queue", "queues", custom=True)
VOLCANO_JOB = Kind("batch.volcano.sh/v1alpha1", "Job", "jobs", custom=True)
JOB_TEMPLATE = Kind("flow.volcano.sh/v1alpha1", "JobTemplate", "jobtemplates", custom=True)
PROFILE = Kind("muster.sh/v1alpha1", "Profile", "profiles", custom=True)
RESERVATION = Kind("muster.sh/v1alpha1", "Reservation", "reservations", custom=True)
