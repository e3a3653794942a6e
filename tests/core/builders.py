"""Builders that keep a scheduling case a few lines long."""

from dataclasses import replace

from muster.models.job import Job
from muster.models.reasons import OPERATOR, word
from scheduler.core import Config, Grant, Scheduler, Standing, gang_of
from scheduler.simulator import simulate, workload_of

GPU = "nvidia.com/gpu"


def manifest(version, kind, name, namespace=None, annotations=None, **fields):
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def node(name, cpu=4, gpu=0, pods=110, labels=None, ready=True, **spec):
    status = {
        "allocatable": {"cpu": str(cpu), "memory": "64Gi", "pods": str(pods), GPU: str(gpu)},
        "conditions": [{"type": "Ready", "status": str(ready)}],
    }
    obj = manifest("v1", "Node", name, spec=spec, status=status)
    obj["metadata"]["labels"] = {"host": name, **(labels or {})}
    return obj


def nodes(count, cpu=4):
    return [node(f"n{number}", cpu) for number in range(1, count + 1)]


def queue(name, annotations=None, **spec):
    if "guarantee" in spec:
        spec["guarantee"] = {"resource": spec["guarantee"]}
    return manifest("scheduling.volcano.sh/v1beta1", "Queue", name, None, annotations, spec=spec)


def namespaced_queue(name, namespace, **spec):
    return manifest("scheduling.x-k8s.io/v1alpha1", "Queue", name, namespace, spec=spec)


def quota(hard, namespace="default", **spec):
    return manifest("v1", "ResourceQuota", "quota", namespace, spec={"hard": hard, **spec})


def priority_class(name, value, **fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def reservation(name, **spec):
    return manifest("muster.sh/v1alpha1", "Reservation", name, spec=spec)


def template(cpu=1, gpu=0, on=None, labels=None, **spec):
    resources = {"requests": {"cpu": str(cpu)}, "limits": {GPU: str(gpu)}}
    spec = {"containers": [{"name": "main", "resources": resources}], **spec}
    if on:
        spec["nodeSelector"] = {"host": on}
    return {"metadata": {"labels": labels or {}}, "spec": spec}


def pod(name, node_name, cpu=1, phase="Running", **metadata):
    spec = template(cpu, nodeName=node_name)["spec"]
    obj = manifest("v1", "Pod", name, "default", spec=spec, status={"phase": phase})
    obj["metadata"] |= metadata
    return obj


def task(name="main", replicas=1, minimum=None, **pod_fields):
    return {
        "name": name,
        "replicas": replicas,
        "minAvailable": minimum,
        "template": template(**pod_fields),
    }


def job(name, replicas=1, cpu=1, gpu=0, *, at=0, runs=None, on=None, spec=None, **fields):
    annotations = {"muster.sh/sim-submit": str(at), **fields.pop("annotations", {})}
    if runs is not None:
        annotations["muster.sh/sim-runtime"] = str(runs)
    fields.setdefault("tasks", [task("main", replicas, cpu=cpu, gpu=gpu, on=on, **(spec or {}))])
    return Job.model_validate({"name": name, "annotations": annotations, **fields})


class Outcome:
    """A simulation of some objects and jobs, in the terms that tests assert on."""

    def __init__(self, *items, until=5000, **config):
        jobs = [item for item in items if isinstance(item, Job)]
        objects = [item for item in items if not isinstance(item, Job)]
        self.result = simulate(workload_of(jobs, objects), Config(**config), until=until)
        self.waiting = self.result.waiting
        self.starts, self.evicted, self.running, self.nodes = {}, {}, {}, {}
        for event in self.result.events:
            name, pods = event["job"], len(event["pods"])
            sign = 1 if event["event"] == "start" else -1
            self.running[name] = self.running.get(name, 0) + sign * pods
            if event["event"] == "start":
                self.starts.setdefault(name, event["time"])
                self.nodes.setdefault(name, sorted(event["pods"].values()))
            elif event["event"] == "preempt":
                self.evicted[name] = self.evicted.get(name, 0) + pods
        self.evictions = [event for event in self.result.events if event["event"] == "preempt"]


class Core(Scheduler):
    """The scheduler, driven by hand."""

    def __init__(self, *items, **config):
        super().__init__(Config(**config))
        self.gangs = {}
        self.add(*items)

    def add(self, *items, **standing):
        for item in items:
            if isinstance(item, Job):
                gang = self.gangs[item.name] = gang_of(
                    item, item.annotations.get("muster.sh/sim-user", "ann")
                )
                at = float(item.annotations["muster.sh/sim-submit"])
                self.set_job(gang, Standing(at, **standing))
            else:
                assert self.apply(item) is None

    def change(self, name, **changes):
        gang = self.gangs[name]
        self.set_job(gang, replace(self.standing(gang.key), **changes))

    def grants(self, now=0):
        return {
            decision.job.partition("/")[2]: sorted(at.node for at in decision.members.values())
            for decision in self.schedule(now).decisions
            if isinstance(decision, Grant)
        }

    def why(self, name, now=0):
        found = self.explain(self.gangs[name].key, now)
        return replace(found, message=word(found.message, OPERATOR))
