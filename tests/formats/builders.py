"""Small documents for the tests of the readers."""

import pytest

from activities.rendering import build_pod
from muster.errors import InvalidJob
from muster.manifests import read_job


def template(spec=None, metadata=None, **container):
    result = {"spec": {"containers": [{"name": "main", "image": "busybox", **container}]}}
    result["spec"] |= spec or {}
    return result | ({"metadata": metadata} if metadata else {})


def task(name="worker", replicas=1, **fields):
    return {"name": name, "replicas": replicas, "template": template(), **fields}


def native(*tasks, **fields):
    return {"name": "train", "tasks": list(tasks) or [task()], **fields}


def manifest(version, kind, spec, metadata=None):
    metadata = {"name": "train", **(metadata or {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def volcano(*tasks, metadata=None, **spec):
    spec = {"tasks": list(tasks) or [task()], **spec}
    return manifest("batch.volcano.sh/v1alpha1", "Job", spec, metadata)


def batch(metadata=None, **spec):
    return manifest("batch/v1", "Job", {"template": template(), **spec}, metadata)


def read(document):
    """Read a job, and check that reading the result changes nothing."""
    job, _ = read_job(document, suffix="x7k2q")
    assert read_job(job.to_json(), suffix="other")[0] == job
    return job


def warnings_of(document):
    return "\n".join(read_job(document, suffix="x7k2q")[1])


def refusal(document):
    with pytest.raises(InvalidJob) as caught:
        read_job(document, suffix="x7k2q")
    assert caught.value.__cause__ is None
    return str(caught.value)


def variables(pod):
    env = pod["spec"]["containers"][0]["env"]
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in env}


def env_of(job, task_name, index=0):
    return variables(build_pod(job, job.task(task_name), index, 1))


_FIELDS = {"PyTorchJob": "pytorch", "TFJob": "tf", "XGBoostJob": "xgb"}


def training(kind, roles, version="v1", **spec):
    replicas = {
        role: {
            "template": template(),
            **(value if isinstance(value, dict) else {"replicas": value}),
        }
        for role, value in roles.items()
    }
    field = _FIELDS.get(kind, kind.removesuffix("Job").lower())
    return manifest(f"kubeflow.org/{version}", kind, {f"{field}ReplicaSpecs": replicas, **spec})


def profile(**spec):
    return manifest("muster.sh/v1alpha1", "Profile", spec, {"name": "p"})


FULL_PROFILE = profile(
    template=template(
        {"volumes": [{"name": "data", "emptyDir": {}}]},
        name="app",
        command=["run"],
        args=["--default"],
        env=[{"name": "A", "value": "1"}, {"name": "B", "value": "1"}],
        resources={"requests": {"cpu": "2", "memory": "1Gi"}},
    ),
    defaults={"queue": "night", "runLimit": "1h", "maxRetry": 2, "preemption": {"maxCount": 1}},
    sizes=[1, 2, 4],
    maxRequeue=5,
    lsf={"RES_REQ": "select[disk==ssd]", "NO_PREEMPT_RUN_TIME": "80%", "PREEMPT_DELAY": 30},
)


def together(*items):
    return {"apiVersion": "v1", "kind": "List", "items": list(items)}


def pod_group(**spec):
    return manifest("scheduling.volcano.sh/v1beta1", "PodGroup", spec, {"name": "group"})


MEMBER = {"annotations": {"scheduling.k8s.io/group-name": "group"}}


def child(name, replicas=1, pods=1, annotations=None, **spec):
    pod = template(metadata={"annotations": annotations})
    spec = {"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": pod, **spec}
    return {"name": name, "replicas": replicas, "template": {"spec": spec}}


def jobset(*children, **spec):
    spec["replicatedJobs"] = list(children)
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", spec)
