"""Builders for pods with constraints, on top of the core's."""

import json

from tests.core import builders as core

HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def node(name, cpu=4, gpus=None, spec=None, **labels):
    obj = core.node(name, cpu, labels={HOST: name, **labels}, **(spec or {}))
    if gpus is not None:
        listed = [{}] * gpus if isinstance(gpus, int) else gpus
        obj["metadata"]["annotations"] = {"muster.sh/gpus": json.dumps(listed)}
    return obj


def racks(*sizes, cpu=1, **labels):
    """Racks a, b, c... of so many nodes: a1, a2, b1 and so on."""
    return [
        node(f"{rack}{number}", cpu, rack=rack, **labels)
        for rack, size in zip("abcdefgh", sizes, strict=False)
        for number in range(1, size + 1)
    ]


def task(name="main", replicas=1, minimum=None, gpu=None, topology=None, ports=None, **fields):
    """`gpu` is a count or a share, or annotations without their `muster.sh/` prefix."""
    made = core.task(name, replicas, minimum, **fields) | {"topology": topology}
    if gpu is not None:
        wanted = gpu if isinstance(gpu, dict) else {"gpu": gpu}
        annotations = {f"muster.sh/{key}": str(value) for key, value in wanted.items()}
        made["template"]["metadata"]["annotations"] = annotations
    if ports:
        made["template"]["spec"]["containers"][0]["ports"] = ports
    return made


def job(name, replicas=1, terms=None, **task_fields):
    """A job of one task. `terms` are the job's own fields."""
    return core.job(name, tasks=[task("main", replicas, **task_fields)], **(terms or {}))


def gang(name, *tasks, **fields):
    return core.job(name, tasks=list(tasks), **fields)


def resident(name, on, labels=None, namespace="default", **spec):
    pod = core.pod(name, on, 0, labels=labels or {}, namespace=namespace)
    pod["spec"] |= spec
    return pod


def term(key=HOST, **labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(key, when="DoNotSchedule", **labels):
    return [term(key, **labels) | {"maxSkew": 1, "whenUnsatisfiable": when}]


def storage_class(name, provisioner="kubernetes.io/no-provisioner", **fields):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"} | fields
    return core.manifest("storage.k8s.io/v1", "StorageClass", name, **fields)


def volume(name, storage, on=None, size="1Gi", modes=("ReadWriteOnce",), key=HOST):
    spec = {"storageClassName": storage, "capacity": {"storage": size}, "accessModes": list(modes)}
    spec["csi"] = {"driver": "example.com", "volumeHandle": name}
    if on:
        rule = {"key": key, "operator": "In", "values": [on]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
    return core.manifest("v1", "PersistentVolume", name, spec=spec)


def claim_spec(storage, size="1Gi", modes=("ReadWriteOnce",), **fields):
    requests = {"requests": {"storage": size}}
    return {"storageClassName": storage, "accessModes": list(modes), "resources": requests} | fields


def claim(name, storage, namespace="default", **fields):
    spec = claim_spec(storage, **fields)
    return core.manifest("v1", "PersistentVolumeClaim", name, namespace, spec=spec)


def mounts(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


def places(scheduler, name):
    """A job's places, in the order of its slots."""
    members = scheduler.standing(f"default/{name}").members
    return [members[slot] for slot in sorted(members)]


def csi_driver(name):
    return core.manifest("storage.k8s.io/v1", "CSIDriver", name, spec={"storageCapacity": True})


def csi_node(name, driver, limit):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": limit}}]
    return core.manifest("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers})


def storage_capacity(on, storage, size, namespace="default"):
    fields = {"storageClassName": storage, "nodeTopology": {"matchLabels": {HOST: on}}}
    kind = "CSIStorageCapacity"
    return core.manifest("storage.k8s.io/v1", kind, on, namespace, capacity=size, **fields)


def hypernode(name, tier, kind, *selectors, **spec):
    members = [{"type": kind, "selector": selector} for selector in selectors]
    spec |= {"tier": tier, "members": members}
    return core.manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)
