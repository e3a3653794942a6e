"""Whole files: those in `corpus`, and the examples of Volcano, Kueue and kube-queue."""

from pathlib import Path

import pytest
import yaml

from activities.rendering import build_companions, build_pod
from muster.errors import InvalidJob
from muster.manifests import read_paths
from tests.formats.builders import read
from tests.support.shared import SHARED

THEIRS = "data/manifests"
FILES = [
    path
    for folder in (Path(__file__).with_name("corpus"), SHARED / THEIRS)
    for path in sorted(folder.rglob("*.yaml"))
]

REFUSED = {
    "not valid YAML": [
        "job-api.L275",
        "job-api.L307",
        "queue-guarantee-resource-reservation-design.L37",
        "queue-resource-reservation-design.L37",
        "task-launch-order-within-job.L52",
        "task-launch-order-within-job.L72",
    ],
    "belongs beside metadata": [
        "node-group.L20",
        *(f"how_to_use_nodegroup_plugin.L{line}" for line in (19, 355, 377)),
    ],
    "template: is required": ["Network_Topology_Aware_Scheduling.L601"],
    "volumes: unknown field": ["dedicated-volume.L94"],
    "is not a quantity": ["fairshare.L26", "volcano-bad-memory"],
    "did you mean 'priorityClassName'": ["job-api.L385"],
    "containers: expected a list": ["job-api.L454"],
    "spec: expected a mapping": ["how_to_use_cdp_plugin.L128"],
    "duplicate event PodFailed": ["duplicatedPolicyEvent-webhook-deny"],
    "duplicate task name": ["duplicatedTaskName-webhook-deny"],
    "5 is more than the job's 4 replicas": ["minAvailable-webhook-deny"],
}
CAUSES = {stem: cause for cause, stems in REFUSED.items() for stem in stems}


def written_roles(document):
    """`{role: (pods, template)}`, taken from the manifest with no help from the readers."""
    spec = document.get("spec", {})
    if document["kind"] == "JobTemplate":
        return {}
    if document["kind"] == "CronJob":
        return written_roles({"kind": "Job", **spec["jobTemplate"]})
    if "tasks" in spec:
        return {task["name"]: (task["replicas"], task["template"]) for task in spec["tasks"]}
    if document["kind"] == "Job":
        return {"main": (spec["parallelism"], spec["template"])}
    roles = {}
    for child in spec.get("replicatedJobs", ()):
        inner = child["template"]["spec"]
        roles[child["name"]] = (child.get("replicas", 1) * inner["parallelism"], inner["template"])
    for key in filter(lambda key: key.endswith("ReplicaSpecs"), spec):
        roles |= {name.lower(): (r["replicas"], r["template"]) for name, r in spec[key].items()}
    return roles


def amounts(pod):
    return {
        (container["name"], side, name, str(amount))
        for container in pod["spec"]["containers"]
        for side in ("requests", "limits")
        for name, amount in container.get("resources", {}).get(side, {}).items()
    }


def test_other_peoples_examples_are_among_the_files(shared):
    assert any(path.is_relative_to(shared(THEIRS)) for path in FILES)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_each_file_is_read_rightly_or_refused_with_its_cause(path):
    if path.stem in CAUSES:
        with pytest.raises(InvalidJob, match=CAUSES[path.stem]):
            read_paths([path])
        return
    bundle = read_paths([path])
    documents = list(filter(None, yaml.safe_load_all(path.read_text())))
    written = [document for document in documents if written_roles(document)]
    assert len(bundle.objects) + len(bundle.flows) == len(documents) - len(written)
    for job, document in zip(bundle.jobs, written, strict=True):
        roles = written_roles(document)
        assert {task.name: task.replicas for task in job.tasks} == {
            name: pods for name, (pods, _) in roles.items()
        }
        assert job.min_available == document["spec"].get("minAvailable", job.size)
        for task in job.tasks:
            assert amounts(build_pod(job, task, 0, 1)) == amounts(roles[task.name][1])
        assert all(each["metadata"]["namespace"] == job.namespace for each in build_companions(job))
        assert read(job.to_json()) == job
