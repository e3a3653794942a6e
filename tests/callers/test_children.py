"""`muster.workflow` in another application's workflows."""

import pytest
from temporalio.exceptions import CancelledError

from tests.support.batch import job, story, task


def begin(caller, workflow, *tasks, name="child", **fields):
    return caller.begin(workflow, job(name, *tasks, namespace=caller.namespace, **fields))


def test_a_child_gives_a_typed_result(caller):
    parent = begin(caller, "Parent", task('printf done > "$MUSTER_TERMINATION_LOG"', 2))
    result = caller.result(parent)
    assert result["loud"] == "DONE"
    assert result["seconds"] >= 0


def test_errors_are_typed_and_fail_a_parent_that_does_not_catch_them(caller):
    failing = task("echo no luck; exit 7")
    caught = begin(caller, "Steering", failing)
    uncaught = begin(caller, "Parent", failing, name="uncaught")
    misspelt = begin(caller, "Steering", name="misspelt", minAvailible=1)
    report = caller.result(caught)
    assert (report["error"], report["late"]) == ("JobFailed", "JobConflict")
    assert (report["failure"]["exitCode"], report["failure"]["logTail"]) == (7, "no luck\n")
    assert caller.failure(uncaught)["failure"]["exitCode"] == 7
    report = caller.result(misspelt)
    assert (report["error"], report["invalid"]) == ("InvalidJob", True)
    assert "minAvailable" in report["message"]
    caller.start(job("taken", hold=True), "holder")
    caller.until("taken", "Held")
    other = begin(caller, "Steering", task("true"), name="taken")
    assert caller.result(other)["error"] == "JobConflict"


def test_a_cancelled_parent_ends_only_when_the_pods_have_gone(caller):
    parent = begin(caller, "Parent", task(replicas=2))
    caller.until("child", "Running")
    caller.call(parent, "cancel")
    assert isinstance(caller.error(parent), CancelledError)
    assert caller.status("child")["phase"] == "Cancelled"
    assert not caller.pods("child")


def test_a_terminated_parent_leaves_nothing(caller):
    parent = begin(caller, "Parent", task(replicas=2))
    caller.until("child", "Running")
    caller.call(parent, "terminate")
    caller.until("child", "Cancelled")
    assert not caller.pods("child")


@pytest.mark.parametrize("how", [("cancel",), ("signal", "cancel"), ("terminate",)], ids="-".join)
def test_a_job_that_another_stops_is_an_error_and_no_cancellation_of_the_parent(caller, how):
    parent = begin(caller, "Steering", hold=True)
    child = caller.until("child", "Held")["workflowId"]
    caller.handles[child] = caller.temporal.client.get_workflow_handle(child)
    caller.call(child, *how)
    assert caller.result(parent)["error"] == "JobCancelled"


def test_the_handle_steers_the_job(caller, queue):
    def steer(*steps):
        caller.call(parent, "signal", "steer", steps)

    parent, other = begin(caller, "Steering", hold=True), queue()
    caller.until("child", "Held")
    change = {"queue": other, "priority": 5, "resources": {"main": {"requests": {"cpu": "2"}}}}
    steer(["modify", {"queue": "nowhere"}], ["modify", change], ["release", {}])
    status = caller.until("child", "Running")
    assert (status["queue"], status["priority"]) == (other, 5)
    assert "nowhere" in status["warnings"][0]
    (pod,) = caller.pods("child").values()
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "2"}
    steer(["requeue", {}])
    caller.until("child", "Running", attempts=2)
    steer(["hold", {}])
    caller.until("child", "Held")
    steer(["cancel", {}])
    assert caller.result(parent)["error"] == "JobCancelled"
    assert ("Queued", "Requeued") in story(caller.until("child", "Cancelled"))
