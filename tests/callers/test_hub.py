"""The hub's activity, called from another application with the hub's own options."""

import asyncio
import uuid
from datetime import timedelta

import pytest

from orchestrator.cli.admin.hub_setup import QUEUES, prepare_for_hub
from orchestrator.settings import Settings
from tests.support.batch import FOREVER, QUEUE
from tests.support.waiting import wait_for

HUB = "soma-agent-hub"


@pytest.fixture(scope="module")
def prepared(sandbox, kube, shared_replica):
    asyncio.run(prepare_for_hub(Settings(), sandbox.env["KUBECONFIG"]))
    yield
    for name in QUEUES:
        kube.delete(QUEUE, name)


@pytest.fixture
def namespace(prepared, kube):
    yield HUB
    for group in kube.list("PodGroup", HUB):
        kube.delete("PodGroup", group["metadata"]["name"], HUB)
    wait_for(lambda: not kube.list("PodGroup", HUB))


def call(caller, options=None, start=None, **payload):
    """Returns the calling workflow and its job's name."""
    payload = {"session_id": uuid.uuid4().hex[:8], **payload}
    session = caller.begin("Session", payload, options or {}, **(start or {}))
    return session, f"session-{payload['session_id']}"


def refusal(caller, session):
    error = caller.error(session).cause
    assert error.non_retryable
    return error


def attempt(caller, session):
    return caller.call(session, "describe").raw_description.pending_activities[0].attempt


def test_the_default_call_and_a_full_one(caller):
    bare = caller.begin("Session", {}, {})
    script = "echo \"$N $TEXT\" '$$ $(N)'"
    env = {"N": 3, "TEXT": "$(N); `x`"}
    who = {"tenant": "acme", "user": "ada@example.com"}
    full, name = call(caller, command=script, env=env, queue="batch", cpu=1, parallelism=2, **who)
    result = caller.result(bare)
    assert result["job_name"].startswith(f"session-{caller.handles[bare].result_run_id}")
    assert "Session job finished" in result["logs"]
    assert caller.status(result["job_name"])["queue"] == "interactive"
    logs = "".join(f"[{name}-main-{index}] 3 $(N); `x` $$ $(N)\n" for index in range(2))
    expected = {"status": "submitted", "job_name": name, "waited": True, "logs": logs}
    assert caller.result(full) == expected
    group = caller.kube.get("PodGroup", name, HUB)
    assert (group["spec"]["queue"], group["spec"]["minResources"]["cpu"]) == ("batch", "2")
    assert group["metadata"]["labels"]["agent-hub.muster.sh/tenant"] == "acme"
    annotations = caller.pods(name)[f"{name}-main-0"]["metadata"]["annotations"]
    assert annotations["agent-hub.muster.sh/user"] == "ada@example.com"


def test_failures_and_bad_input_are_final(caller):
    failed, name = call(caller, command=["sh", "-c", "echo no luck; exit 7"])
    bad = {
        "nowhere": call(caller, queue="nowhere")[0],
        "cpu": call(caller, cpu="lots")[0],
        "JSON object": caller.begin("Session", "text", {}),
    }
    error = refusal(caller, failed)
    assert error.type == "JobFailed"
    assert "code 7" in error.message
    assert error.message.endswith("no luck")
    assert error.details[0]["failure"]["exitCode"] == 7
    for cause, session in bad.items():
        error = refusal(caller, session)
        assert (error.type, cause in error.message) == ("InvalidJob", True)
    again = call(caller, session_id=name.removeprefix("session-"), command="echo again")[0]
    assert caller.result(again)["logs"] == "again\n"


def test_the_call_waits_on_past_its_timeout_and_later_calls_attach(caller, gate):
    same = {"session_id": "again", "command": f"{gate.script}; seq 100000"}
    same["ttl_seconds_after_finished"] = 0
    session, name = call(caller, wait=False, **same)
    unwaited = {"status": "submitted", "job_name": name, "waited": False, "logs": None}
    assert caller.result(session) == unwaited
    assert refusal(caller, call(caller, **same | {"command": "true"})[0]).type == "JobConflict"
    once, _ = call(caller, {"once": True}, timeout_seconds=0.2, **same)
    assert caller.error(once).cause.type == "WaitTimeout"
    session, _ = call(caller, timeout_seconds=0.2, **same)
    wait_for(lambda: attempt(caller, session) >= 4)
    caller.until(name, "Running", attempts=1, submitter="temporal:default")
    gate.open()
    notice, *lines = caller.result(session)["logs"].splitlines()
    assert notice.startswith("muster: this log is truncated")
    assert len(lines) > 10_000 and lines == [str(n) for n in range(100001 - len(lines), 100001)]


def test_a_job_goes_with_its_caller_even_between_attempts(caller):
    lingering = {"linger": True, "carry_on": True}
    closing, left = call(caller, lingering | {"once": True}, command=FOREVER, timeout_seconds=0)
    cancelling, dropped = call(caller, lingering, command=FOREVER, timeout_seconds=0)
    caller.until(dropped, "Running")
    caller.call(cancelling, "signal", "give_up")
    caller.until(dropped, "Cancelled")
    caller.until(left, "Running")
    caller.call(closing, "signal", "leave")
    caller.until(left, "Cancelled")


def test_a_caller_that_gives_up_takes_its_job_along(caller):
    carry_on = {"carry_on": True}
    calls = [call(caller, options, command=FOREVER) for options in ({}, carry_on, {})]
    _, timed_out = call(caller, start={"run_timeout": timedelta(seconds=4)}, command=FOREVER)
    for (session, name), how in zip(calls, ("cancel", "cancel", "terminate"), strict=True):
        caller.until(name, "Running")
        caller.call(session, how)
    assert caller.result(calls[1][0]) == {"swallowed": "CancelledError"}
    for name in (*(name for _, name in calls), timed_out):
        caller.until(name, "Cancelled")
        assert not caller.pods(name)


def test_a_job_that_another_cancels_is_not_run_again(caller):
    session, name = call(caller, command=FOREVER)
    caller.until(name, "Running")
    caller.temporal.run(caller.temporal.client.get_workflow_handle(f"{HUB}/{name}").cancel())
    assert refusal(caller, session).type == "JobCancelled"


def test_timed_out_attempts_and_a_restart_leave_the_job_running(caller, service, gate):
    command = f"{gate.script}; echo once"
    out_of_attempts = {"attempt_seconds": 2, "once": True, "linger": True}
    _, abandoned = call(caller, out_of_attempts, command=command)
    impatient, patient = (call(caller, o, command=command) for o in ({"attempt_seconds": 2}, {}))
    names = abandoned, impatient[1], patient[1]
    for name in names:
        caller.until(name, "Running")
    wait_for(lambda: attempt(caller, impatient[0]) >= 3)
    service.stop()
    service.start()
    wait_for(lambda: attempt(caller, patient[0]) >= 2)
    gate.open()
    for session, _ in (impatient, patient):
        assert caller.result(session)["logs"] == "once\n"
    for name in names:
        caller.until(name, "Succeeded", attempts=1)
