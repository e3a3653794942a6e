"""A value copied from the caller's shell reaches the pod, and is stored only in its Secret."""

import base64
import json

import pytest

from muster import Client, InvalidJob, JobConflict, Phase
from tests.cli.running import muster
from tests.support.batch import job, task
from tests.support.waiting import wait_for

VALUE = "hunter2 $(HOME) $$ é\nsecond line"
ENCODED = base64.b64encode(VALUE.encode()).decode()


@pytest.fixture
def client(cluster, namespace, monkeypatch):
    monkeypatch.setenv("TOKEN", VALUE)
    with Client(namespace=namespace) as client:
        yield client


def test_a_copied_value_is_in_the_jobs_secret_and_nowhere_else(
    client, sandbox, service, kube, temporal, namespace, tmp_path, monkeypatch
):
    script = f'printf %s "$TOKEN" >{tmp_path}/$MUSTER_JOB'
    muster("submit", "--name=typed", "--env=TOKEN", "--wait", "--", "sh", "-c", script)
    planned = muster("bsub", "--dry-run", "-J", "saved", "-env", "TOKEN", script).out
    (tmp_path / "saved.json").write_text(planned)
    assert "--env TOKEN" in muster("submit", tmp_path / "saved.json", code=1).err
    muster("submit", "--env=TOKEN", tmp_path / "saved.json")
    lsf = muster("bsub", "-o", "json", "-env", "TOKEN", script).json()["name"]
    monkeypatch.setenv("TOKEN", "changed since")
    muster("rerun", "typed", "--name=again")
    muster("rerun", "typed", "--name=fresh", "--env=TOKEN", "--wait")
    assert (tmp_path / "fresh").read_text() == "changed since"

    stored = [planned, sandbox.component(service.name).log.read_text()]
    for name in ("typed", "saved", lsf, "again"):
        assert client.wait(name, timeout=90).phase is Phase.SUCCEEDED
        assert (tmp_path / name).read_text() == VALUE
        handle = temporal.client.get_workflow_handle(f"{namespace}/{name}")
        stored += [str(event) for event in temporal.run(handle.fetch_history()).events]
        stored.append(client.spec(name).model_dump_json())
        assert kube.get("Secret", f"{name}-muster-env", namespace)["data"] == {"TOKEN": ENCODED}
    stored += [json.dumps(kube.list(kind, namespace)) for kind in ("PodGroup", "Pod", "Event")]
    assert [text for text in stored if "hunter2" in text or ENCODED in text] == []

    client.delete("typed")
    wait_for(lambda: not kube.get("Secret", "typed-muster-env", namespace))
    assert kube.get("Secret", "again-muster-env", namespace)


def test_a_name_that_runs_again_gets_the_new_value(client, tmp_path):
    script = f"echo $TOKEN >>{tmp_path}/seen"
    document = job(
        "twice", task(script), secretEnv=["TOKEN"], preExec={"command": ["sh", "-c", script]}
    )
    for value in ("first", "second"):
        client.submit(document, secret_env={"TOKEN": value})
        assert client.wait("twice", timeout=90).phase is Phase.SUCCEEDED
    assert (tmp_path / "seen").read_text().split() == ["first", "first", "second", "second"]


def test_values_that_would_be_lost_are_refused(client, kube, namespace):
    held = job("held", secretEnv=["TOKEN"], hold=True)
    assert client.submit(held, secret_env={"TOKEN": "a"}).created
    assert not client.submit(held, secret_env={"TOKEN": "a"}).created
    with pytest.raises(JobConflict, match="other values"):
        client.submit(held, secret_env={"TOKEN": "b"})
    with pytest.raises(InvalidJob, match="no job names 'TOKEN'"):
        client.submit(job("plain"), secret_env={"TOKEN": "a"})
    assert "is not set here" in muster("submit", "--env=ABSENT", "--", "true", code=1).err

    theirs = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "clash-muster-env"}}
    kube.create(theirs, namespace)
    with pytest.raises(InvalidJob, match="exists already"):
        client.submit(held | {"name": "clash"}, secret_env={"TOKEN": "a"})
    assert client.wait("clash", timeout=90).phase is Phase.CANCELLED


def test_a_start_through_temporal_cannot_bring_values(batch):
    batch.start(job("direct", secretEnv=["TOKEN"]))
    assert "use secretKeyRef" in batch.error("direct").message


@pytest.mark.long
def test_a_job_whose_secret_is_missing_fails_and_frees_its_room(client, kube, namespace):
    client.submit(job("robbed", secretEnv=["TOKEN"], hold=True), secret_env={"TOKEN": "a"})
    kube.delete("Secret", "robbed-muster-env", namespace)
    client.release("robbed")
    status = client.wait("robbed", timeout=120)
    assert status.phase is Phase.FAILED and "is missing" in status.message
    assert not kube.list("Pod", namespace)
