"""How the hub's object becomes a job."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.errors import InvalidJob
from muster.manifests import read_paths
from muster.manifests.checks.names import is_name
from orchestrator.cli.admin.hub_setup import QUEUES
from orchestrator.integrations.hub.request import job_name, read_request
from orchestrator.settings import Settings
from tests.support.service import ROOT


def job_of(**payload):
    return read_request((payload,)).job(Settings(), "run-1")


def container(job):
    return job.tasks[0].template["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("payload", "name"),
    [
        ({"session_id": "a", "workflow_id": "b", "job_name": "c"}, "session-a"),
        ({"session_id": "", "workflow_id": 7, "job_name": "c"}, "session-7"),
        ({"session_id": None, "job_name": "c"}, "session-c"),
        ({}, "session-run-1"),
        ({"session_id": "Team_A/1"}, "session-team-a-1--0f78c50bd3d4"),
    ],
)
def test_the_first_id_names_the_job(payload, name):
    assert job_of(**payload).name == name


@settings(derandomize=True)
@given(st.text(min_size=1) | st.text("aA-_", min_size=50, max_size=70))
def test_distinct_ids_get_distinct_legal_names(identity):
    disguise = job_name(identity).removeprefix("session-")
    ids = {identity, identity.upper(), identity + "_", identity + "-", disguise}
    names = set(map(job_name, ids))
    assert len(names) == len(ids)
    assert all(map(is_name, names))


def test_defaults_come_from_the_hubs_variables(monkeypatch):
    def summary():
        job = job_of()
        requests = container(job)["resources"]["requests"]
        return job.namespace, job.queue, container(job)["image"], *requests.values()

    assert summary() == ("soma-agent-hub", "interactive", "python:3.11-slim", "500m", "512Mi")
    names = "NAMESPACE", "DEFAULT_QUEUE", "SESSION_IMAGE", "SESSION_CPU", "SESSION_MEMORY"
    values = "agents", "quick", "busybox", "2", "1Gi"
    for name, value in zip(names, values, strict=True):
        monkeypatch.setenv(f"VOLCANO_{name}", value)
    assert summary() == values


@pytest.mark.parametrize(
    ("payload", "gang", "total"),
    [
        ({}, 1, 1),
        ({"parallelism": 3}, 3, 3),
        ({"min_member": "4", "parallelism": 2}, 4, 4),
        ({"parallelism": 2, "completions": 5}, 2, 5),
    ],
)
def test_the_gang_is_at_least_the_parallelism(payload, gang, total):
    job = job_of(**payload)
    assert (job.minimum, job.size, job.tasks[0].total) == (gang, gang, total)


def test_commands_and_variables():
    assert container(job_of(command="a b"))["command"] == ["/bin/sh", "-c", "a b"]
    assert container(job_of(command=["sleep", 1]))["command"] == ["sleep", "1"]
    variables = container(job_of(env={"A": 1.5, "B": True, "C": [1], "D": "x"}))["env"]
    assert [variable["value"] for variable in variables] == ["1.5", "True", "[1]", "x"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("parallelism", 0),
        ("min_member", True),
        ("completions", "many"),
        ("memory", "-1Gi"),
        ("command", {"run": "it"}),
        ("command", [["nested"]]),
        *(("command", empty) for empty in ("", " \n", [], [""])),
        ("env", ["A=1"]),
        ("wait", "perhaps"),
        ("timeout_seconds", -1),
        ("session_id", {"id": 1}),
        ("queue", "Not A Queue"),
        ("comand", "true"),
    ],
)
def test_bad_input_names_its_key(key, value):
    with pytest.raises(InvalidJob, match=f"^{key}"):
        job_of(**{key: value})


def test_a_foreign_key_is_a_warning():
    assert read_request(({"prompt": "hi"},)).warnings == ["prompt: unknown key, ignored"]


def test_the_example_queues_are_the_sandboxs():
    objects = read_paths([str(ROOT / "examples/hub/queues.yaml")]).objects
    assert {o["metadata"]["name"]: o["spec"] for o in objects if o["kind"] == "Queue"} == QUEUES
