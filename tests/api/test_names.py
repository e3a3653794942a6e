"""Running a name again, repeating a request, who submitted, and the volumes that outlast a run."""

import json
import time
import uuid
from datetime import timedelta

import httpx
import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleOverlapPolicy,
    ScheduleSpec,
)
from temporalio.common import RetryPolicy

from muster import Client, JobConflict, JobNotFound, Phase
from scheduler.records.origin import user_submitter
from tests.support.batch import job, task
from tests.support.waiting import wait_for

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
VOLUMES = [{"mountPath": "/data", "volumeClaim": CLAIM}]
PVC = "PersistentVolumeClaim"
WRITER = {"apiGroups": ["scheduling.volcano.sh"], "resources": ["podgroups"], "verbs": ["*"]}


class Counter:
    """A task that counts its runs in a file."""

    def __init__(self, path):
        self.path = path

    def task(self, then="true"):
        return task(f"echo run >> {self.path}; {then}")

    @property
    def runs(self):
        return len(self.path.read_text().split()) if self.path.exists() else 0


@pytest.fixture
def counter(tmp_path):
    return Counter(tmp_path / "runs")


def generated(*tasks, **fields):
    return {"generateName": "made-", "tasks": list(tasks), **fields}


def reset(batch, name, task_number):
    """As `temporal workflow reset` does, to the first workflow task (0) or the last (-1)."""
    client, handle = batch.temporal.client, batch.handles[name]
    latest = client.get_workflow_handle(handle.id)
    tasks = [
        event.event_id
        for event in batch.temporal.run(latest.fetch_history()).events
        if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    ]
    request = ResetWorkflowExecutionRequest(
        namespace=client.namespace,
        workflow_execution=WorkflowExecution(workflow_id=handle.id),
        workflow_task_finish_event_id=tasks[task_number],
        request_id=str(uuid.uuid4()),
    )
    batch.temporal.run(client.workflow_service.reset_workflow_execution(request))
    batch.handles[name] = latest


def test_a_finished_name_runs_again_whatever_the_spec(client, batch, counter):
    uids = set()
    for ending, phase in (("true", "Succeeded"), ("true", "Succeeded"), ("false", "Failed")):
        submitted = client.submit(job("again", counter.task(ending)))
        assert submitted.created and client.wait("again").phase == phase
        uids.add(submitted.uid)
    assert (counter.runs, len(uids)) == (3, 3)
    for tick in ("tick-1", "tick-2"):
        assert batch.result(batch.start(job("again", counter.task()), tick))["phase"] == "Succeeded"
    assert counter.runs == 5
    for runs, task_number in ((6, 0), (7, -1)):
        reset(batch, "tick-2", task_number)
        assert (batch.result("tick-2")["phase"], counter.runs) == ("Succeeded", runs)


def test_every_tick_of_a_schedule_runs_its_fixed_name(batch, namespace, counter):
    document = job("nightly", counter.task(), namespace=namespace)
    action = ScheduleActionStartWorkflow("BatchJob", document, id=namespace, task_queue="muster")
    run = batch.temporal.run
    schedule = run(
        batch.temporal.client.create_schedule(namespace, Schedule(action, ScheduleSpec()))
    )
    try:
        for ticks in (1, 2):
            # A tick's workflow is named after its second.
            second = int(time.time())
            wait_for(lambda second=second: time.time() > second + 1)
            run(schedule.trigger(overlap=ScheduleOverlapPolicy.BUFFER_ALL))
            wait_for(lambda ticks=ticks: counter.runs == ticks)
    finally:
        run(schedule.delete())


def test_a_repeated_request_is_one_job(client, http, namespace, counter, gate):
    def post(document, key):
        headers = {"Idempotency-Key": key}
        return http.post(f"/api/v1/jobs?namespace={namespace}", json=document, headers=headers)

    named, unnamed = job("once", counter.task(gate.script)), generated(counter.task())
    assert [post(named, key).status_code for key in ("a", "a", "b")] == [201, 200, 200]
    with pytest.raises(JobConflict, match="different spec"):
        client.submit(job("once"))
    gate.open()
    name = post(unnamed, "c").json()["name"]
    for each in ("once", name):
        client.wait(each)
    assert post(named, "d").status_code == 201
    client.wait("once")
    for document, key in ((named, "a"), (named, "b"), (named, "d"), (unnamed, "c")):
        reply = post(document, key)
        assert (reply.status_code, reply.json()["phase"]) == (200, "Succeeded")
    assert "Idempotency-Key" in post(job("once"), "d").json()["message"]
    client.delete(name)
    late = post(unnamed, "c").json()
    assert (late["name"], late["created"], late["phase"]) == (name, False, "Succeeded")
    assert counter.runs == 3


def test_the_client_repeats_a_request_whose_answer_was_lost(service, namespace, client, counter):
    keys = []

    def lose_the_first(response):
        keys.append(response.request.headers["Idempotency-Key"])
        if len(keys) == 1:
            client.wait(json.loads(response.read())["items"][0]["name"])
            raise httpx.ReadError("the connection broke")

    with Client(service.url, service.token, namespace=namespace) as unlucky:
        unlucky._http.event_hooks["response"] = [lose_the_first]
        assert unlucky.submit(generated(counter.task())).phase is Phase.SUCCEEDED
    assert (len(keys), len(set(keys)), len(client.jobs()), counter.runs) == (2, 1, 1, 1)


def test_a_dependency_means_the_latest_run(client, batch, gate):
    client.submit(job("first", task("false")))
    client.wait("first")
    client.submit(job("either", task("true"), dependsOn="done(first) || done(never)"))
    wait_for(lambda: batch.stored("either", "request")["outlasted"])
    later = job("later", task("true"), dependsOn="done(first)")
    submitted = client.submit_all([later, job("first", task(gate.script))]).items
    assert [each.name for each in submitted] == ["later", "first"]
    wait_for(lambda: "first has started" in client.status("either").message)
    assert client.status("later").phase is Phase.HELD
    gate.open()
    assert [client.wait(name).phase for name in ("either", "later")] == [Phase.SUCCEEDED] * 2


def test_a_reset_or_a_retry_leaves_one_copy_of_a_generated_job(batch, kube, namespace):
    def active(label):
        groups = kube.list("PodGroup", namespace, labels=f"case={label}")
        return [each["metadata"]["name"] for each in groups if each["metadata"].get("finalizers")]

    def run_of(name):
        handle = batch.temporal.client.get_workflow_handle(batch.handles[name].id)
        return batch.temporal.run(handle.describe()).run_id, batch.temporal.run(
            handle.query("status")
        )

    batch.start(generated(task(), labels={"case": "reset"}), "reset")
    batch.start(
        generated(task(), labels={"case": "retry"}),
        "retry",
        run_timeout=timedelta(seconds=5),
        retry_policy=RetryPolicy(initial_interval=timedelta(seconds=0.1)),
    )
    names = {case: wait_for(lambda case=case: active(case)) for case in ("reset", "retry")}
    batch.until(names["reset"][0], "Running")
    reset(batch, "reset", 0)
    first_run = batch.handles["retry"].result_run_id
    wait_for(lambda: (now := run_of("retry"))[0] != first_run and now[1].get("uid"))
    wait_for(lambda: run_of("reset")[1].get("uid"))
    for case, (name,) in names.items():
        assert (active(case), run_of(case)[1]["name"]) == ([name], name)
        assert len(batch.running(name)) <= 1
        latest = batch.temporal.client.get_workflow_handle(batch.handles[case].id)
        batch.temporal.run(latest.terminate())


def test_only_the_api_can_name_a_user_as_submitter(user, batch, kube, namespace):
    ada, document = user(WRITER), job("hers", task("true"))
    submitted = ada.submit(document)
    assert submitted.submitter.startswith(f"system:serviceaccount:{namespace}:user-")
    assert ada.wait("hers").submitter == submitted.submitter
    handle = batch.temporal.client.get_workflow_handle(f"{namespace}/hers")
    assert batch.temporal.run(handle.result())["submitter"] == submitted.submitter
    memo = dict(batch.temporal.run(batch.temporal.run(handle.describe()).memo()))
    spec = ada.spec("hers").to_json()
    ada.delete("hers")
    marks = {"muster.sh/submitter": submitted.submitter}
    batch.start(spec, memo=memo)
    batch.start(spec | {"name": "copy"}, memo=memo)
    batch.start(job("marked", task("true"), annotations=marks), memo={"submitter": "ada"})
    for name in ("hers", "copy", "marked"):
        assert batch.result(name)["submitter"] == ada.status(name).submitter == "temporal:default"
    assert user_submitter("temporal:default") != user_submitter("user:temporal:default")
    assert user_submitter("temporal:default") != "temporal:default"


def test_a_volume_outlasts_its_run_unless_its_job_says_otherwise(client, batch, kube, namespace):
    def end(name, **fields):
        client.submit(job(name, volumes=VOLUMES, hold=True, **fields))
        claim = wait_for(lambda: kube.get(PVC, f"{name}-pvc-0", namespace))
        client.cancel(name)
        return claim["metadata"]["uid"]

    def alive(name):
        claim = kube.get(PVC, f"{name}-pvc-0", namespace)
        return claim and "deletionTimestamp" not in claim["metadata"] and claim["metadata"]["uid"]

    def as_the_first_release_left_it(name):
        uid = kube.get("PodGroup", name, namespace)["metadata"]["uid"]
        owner = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "name": name}
        metadata = {"ownerReferences": [owner | {"uid": uid}]}
        metadata["labels"] = {"muster.sh/volume-of": None}
        kube.patch(PVC, f"{name}-pvc-0", {"metadata": metadata}, namespace)

    def expire(name):
        """As a default TTL of nothing would."""
        change = {"metadata": {"annotations": {"muster.sh/ttl-seconds": "0"}}}
        client.submit(job(name, volumes=VOLUMES, hold=True))
        kube.patch("PodGroup", name, change, namespace)

    uids = {name: end(name) for name in ("new", "old")}
    as_the_first_release_left_it("old")
    for name in uids:
        client.wait(name)
        expire(name)
    wait_for(lambda: not kube.get(PVC, "old-pvc-0", namespace)["metadata"].get("ownerReferences"))
    as_the_first_release_left_it("old")
    for name in uids:
        client.cancel(name)
    end("brief", ttlSecondsAfterFinished=0)
    wait_for(lambda: not (kube.list("PodGroup", namespace) or alive("brief")))
    assert {name: alive(name) for name in uids} == uids
    assert not kube.get(PVC, "old-pvc-0", namespace)["metadata"].get("ownerReferences")
    bigger = [{"mountPath": "/data", "volumeClaim": CLAIM | {"accessModes": ["ReadWriteMany"]}}]
    assert "kept from an earlier run" in client.submit(job("new", volumes=bigger)).warnings[0]
    for name in uids:
        client.delete(name)
        assert not alive(name)
    with pytest.raises(JobNotFound):
        client.delete("old")
