"""The short job: one command in place of tasks."""

import pytest
from jsonschema import Draft202012Validator

from muster.errors import InvalidJob
from muster.manifests import read_bytes, read_job
from muster.schema import json_schema

SCHEMA = Draft202012Validator(json_schema("job"))


def container(**fields):
    document = {"name": "short", **fields}
    SCHEMA.validate(document)
    return read_job(document, suffix="")[0].tasks[0].template["spec"]["containers"][0]


def test_every_field_reaches_the_pod_and_the_others_stay_the_jobs():
    text = b"""
    name: train
    image: pytorch
    command: [python, train.py, --lr, 1.10]
    replicas: 4
    cpu: 0.5
    memory: 8Gi
    gpu: 2
    env: {EPOCHS: 010, DEBUG: no}
    queue: research
    runLimit: 2h
    """
    (job,) = read_bytes(text).jobs
    assert (job.queue, job.run_limit, job.size, job.minimum) == ("research", 7200, 4, 4)
    assert job.tasks[0].template["spec"]["containers"] == [
        {
            "name": "main",
            "image": "pytorch",
            "command": ["python", "train.py", "--lr", "1.10"],
            "env": [{"name": "EPOCHS", "value": "010"}, {"name": "DEBUG", "value": "no"}],
            "resources": {
                "requests": {"cpu": "0.5", "memory": "8Gi", "nvidia.com/gpu": "2"},
                "limits": {"nvidia.com/gpu": "2"},
            },
        }
    ]


def test_defaults_fill_in_unless_a_profile_may():
    plain, profiled = container(command="true"), container(command="true", profile="gpu", gpu=0)
    assert (plain["image"], plain["resources"]) == ("python:3.11-slim", {"requests": {"cpu": "1"}})
    assert profiled.keys() == {"name", "command"}


def test_only_a_list_expands_the_jobs_own_variables():
    fields = {"env": {"A": "$(B)"}, "sweep": {"parameters": {"LR": [1]}}}
    listed = container(command=["$(A) $(LR) $(MUSTER_RANK) $(date) $$"], **fields)
    assert listed["command"] == ["$(A) $(LR) $(MUSTER_RANK) $$(date) $$$$"]
    assert listed["env"] == [{"name": "A", "value": "$$(B)"}]
    assert container(command="echo $A $(A)", **fields)["command"][2] == "echo $$A $$(A)"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image": "busybox"}, "^command: is required"),
        ({"command": " "}, "^command: must not be empty"),
        ({"command": []}, "^command: must not be empty"),
        ({"command": "true", "tasks": []}, "^command: stands in place of tasks"),
        ({"command": "true", "cpu": "lots"}, "^cpu: "),
        ({"command": "true", "memory": 4096}, "^memory: .*4096Mi"),
        ({"command": "true", "cpu": -1}, "cpu.*negative"),
        ({"command": "true", "replicas": 0}, "^replicas: "),
        ({"command": "true", "gpus": 1}, "^gpus: unknown field; did you mean 'gpu'"),
        ({"command": "true", "env": ["A=1"]}, "^env: expected a mapping"),
    ],
)
def test_mistakes_name_what_was_written(fields, message):
    with pytest.raises(InvalidJob, match=message):
        read_job({"name": "short", **fields}, suffix="")
