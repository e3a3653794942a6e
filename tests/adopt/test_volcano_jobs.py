"""Volcano Jobs through the real kubectl."""

import json
import subprocess

import pytest

from tests.adopt.conftest import VOLCANO_JOB, state_of, volcano_job
from tests.support.batch import job, task


@pytest.fixture
def kubectl(sandbox, namespace, tmp_path):
    def run(*arguments, manifest=None):
        command = [sandbox.programs["kubectl"], "--kubeconfig", sandbox.env["KUBECONFIG"]]
        command += ["--cache-dir", tmp_path / "cache", "-n", namespace, *arguments]
        text = manifest and json.dumps(manifest)
        return subprocess.run(
            command, input=text, text=True, capture_output=True, check=True
        ).stdout

    return run


def test_apply_runs_a_job_get_shows_it_and_delete_cancels_it(batch, owners, kubectl, gate):
    kubectl("apply", "-f", "-", manifest=volcano_job("train", replicas=2))
    by_task = {"main": {"phase": {"Running": 2}}}
    state_of(owners, "train", "Running", running=2, minAvailable=2, taskStatusCount=by_task)
    assert kubectl("get", "vcjob").splitlines()[1].split()[:5] == [
        "train",
        "Running",
        "Running",
        "2",
        "2",
    ]
    owners.kube.create(volcano_job("next", "true", replicas=3, cpu="4"), batch.namespace)
    assert "It needs 3 pods with 4 cpu" in state_of(owners, "next", "Pending")["message"]

    kubectl("delete", "vcjob", "train")
    by_task = {"main": {"phase": {"Succeeded": 3}}}
    state_of(owners, "next", "Completed", succeeded=3, taskStatusCount=by_task)
    owners.until(lambda: not (batch.pods("train") or owners.get("PodGroup", "train")))

    # The name is free at once, and the TTL removes the Job and all that it made.
    owners.kube.delete(VOLCANO_JOB, "next", batch.namespace)
    again = volcano_job("next", gate.script, ttlSecondsAfterFinished=0)
    owners.kube.create(again, batch.namespace)
    state_of(owners, "next", "Running", running=1)
    gate.open()
    owners.until(lambda: not (owners.get(VOLCANO_JOB, "next") or owners.get("PodGroup", "next")))


def test_a_refusal_is_in_the_status_and_a_job_never_runs_twice(batch, owners):
    def apply(*arguments, **spec):
        owners.kube.apply(volcano_job(*arguments, **spec), batch.namespace)

    batch.start(job("taken", hold=True))
    batch.until("taken", "Held")
    apply("taken"), apply("typo", minAvailabel=1), apply("lost", queue="nowhere")
    assert "different spec" in state_of(owners, "taken", "Failed")["message"]
    assert "did you mean 'minAvailable'" in state_of(owners, "typo", "Failed")["message"]

    apply("typo")
    state_of(owners, "typo", "Running")
    apply("typo", replicas=2)
    owners.until(lambda: "is ignored" in state_of(owners, "typo", "Running")["message"])
    owners.api(f"jobs/{batch.namespace}/typo", "DELETE").raise_for_status()
    state_of(owners, "typo", "Terminated")
    owners.kube.delete("PodGroup", "typo", batch.namespace)
    owners.kube.delete(VOLCANO_JOB, "taken", batch.namespace)
    assert "there is no queue 'nowhere'" in state_of(owners, "lost", "Failed")["message"]
    assert not owners.get("PodGroup", "typo")
    assert batch.status("taken")["phase"] == "Held"


def test_a_job_takes_a_finished_name_and_its_volume_goes_with_it(batch, owners):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    volumes = [{"mountPath": "/data", "volumeClaim": claim}]
    batch.result(batch.start(job("kept", task("true"))))
    owners.kube.create(volcano_job("kept", volumes=volumes), batch.namespace)
    batch.until("kept", submitter=f"namespace:{batch.namespace}")
    owners.until(lambda: owners.get("PersistentVolumeClaim", "kept-pvc-0"))
    owners.api(f"jobs/{batch.namespace}/kept", "DELETE").raise_for_status()
    state_of(owners, "kept", "Terminated")
    assert (
        "muster.sh/expiring-claims" not in owners.get("PodGroup", "kept")["metadata"]["annotations"]
    )
    owners.kube.delete("PodGroup", "kept", batch.namespace)
    (owner,) = owners.get("PersistentVolumeClaim", "kept-pvc-0")["metadata"]["ownerReferences"]
    assert owner["uid"] == owners.get(VOLCANO_JOB, "kept")["metadata"]["uid"]
    owners.kube.delete(VOLCANO_JOB, "kept", batch.namespace)

    def going():
        left = owners.get("PersistentVolumeClaim", "kept-pvc-0")
        return not left or "deletionTimestamp" in left["metadata"]

    owners.until(going)
