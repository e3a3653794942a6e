"""Other systems' jobs, run by the real service."""

import json

import pytest

from tests.cli.running import muster
from tests.formats.builders import profile, template, training

REPORT = '> "$MUSTER_TERMINATION_LOG"'


@pytest.fixture
def caller(service, namespace, monkeypatch):
    monkeypatch.setenv("MUSTER_SERVER", service.url)
    monkeypatch.setenv("MUSTER_TOKEN", service.token)
    monkeypatch.setenv("MUSTER_NAMESPACE", namespace)


def messages(status):
    return sorted(result["message"].strip() for result in status["results"])


def test_bsub_runs_an_array_in_a_profile(caller, kube, namespace):
    pod = template(env=[{"name": "FROM", "value": "profile"}])
    kube.create(profile(template=pod, lsf={"RES_REQ": "rusage[mem=64]"}), namespace)
    command = f'echo "$FROM $WORD $LSB_JOBID $LSB_JOBINDEX $(echo sub)" {REPORT}'
    options = ("-K", "-o", "json", "-app", "p", "-J", "scan[3-4]", "-env", "WORD=$(FROM)$$")
    status = muster("bsub", *options, command).json()
    assert messages(status) == [
        f"profile $(FROM)$$ {status['number']} {index} sub" for index in (3, 4)
    ]


def test_a_tf_job_ends_with_its_workers(batch):
    def role(replicas, script):
        pod = template({"terminationGracePeriodSeconds": 1}, command=["sh", "-c", script])
        return {"replicas": replicas, "template": pod}

    roles = {"PS": role(1, "exec sleep 3600"), "Worker": role(2, f'echo "$TF_CONFIG" {REPORT}')}
    document = training("TFJob", roles)
    document["metadata"]["namespace"] = batch.namespace
    status = batch.result(batch.start(document, alias="train"))
    status["results"] = [each for each in status["results"] if each["task"] == "worker"]
    first, second = map(json.loads, messages(status))
    assert first["cluster"] == second["cluster"] and len(first["cluster"]["worker"]) == 2
    assert (first["task"]["index"], second["task"]["index"]) == (0, 1)
    assert (status["phase"], batch.running("train")) == ("Succeeded", {})
