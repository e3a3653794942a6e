"""Which pods count when a restored record is older than what the workflow knows."""

from unittest.mock import Mock

import pytest

from activities.payloads import Checkpoint, TaskCheckpoint
from activities.pods.roll_call import RollCall
from muster.manifests import read_job
from scheduler.records.pods import ROUND, SLOT, read_job_pod
from tests.support.batch import job, task


def exited_with_0():
    metadata = {
        "name": "j-main-0",
        "namespace": "default",
        "uid": "pod",
        "creationTimestamp": "2030-01-01T00:00:00Z",
        "annotations": {ROUND: "1", SLOT: "main/0"},
        "ownerReferences": [{"kind": "PodGroup", "name": "j", "uid": "group"}],
    }
    spec = {"nodeName": "n", "containers": [{"name": "main"}]}
    return read_job_pod({"metadata": metadata, "spec": spec, "status": {"phase": "Succeeded"}})


def checkpoint(launched, **indexes):
    return Checkpoint(tasks={"main": TaskCheckpoint(launches={launched: {0}}, **indexes)})


@pytest.mark.parametrize(
    ("newer", "counts", "launched"),
    [
        pytest.param(checkpoint(1, active={0}), True, 1, id="followed"),
        pytest.param(checkpoint(1, succeeded={0}), True, 1, id="succeeded"),
        pytest.param(checkpoint(1), False, 1, id="stopped"),
        pytest.param(checkpoint(2, active={0}), False, 2, id="replaced"),
        pytest.param(checkpoint(2, failed={0}), False, 2, id="replaced by one that failed"),
    ],
)
def test_a_pod_that_was_stopped_after_the_backup_does_not_count(newer, counts, launched):
    record, (spec, _) = Mock(request=Mock(round=1)), read_job(job("j"), suffix="")
    roll_call = RollCall(spec, record, checkpoint(1, active={0}), [exited_with_0()])
    roll_call.discount_stopped(newer)
    task = roll_call.tasks["main"]
    assert (bool(roll_call.sort()[0]), bool(task.active)) == (counts, counts)
    assert [count for count, indexes in task.launches.items() if indexes] == [launched]


def test_work_that_a_restart_has_undone_since_the_backup_is_not_done():
    spec, _ = read_job(job("j", task(replicas=2), independentPods=True), suffix="")
    roll_call = RollCall(spec, Mock(), checkpoint(1, succeeded={0}, listed={0}), [])
    roll_call.keep_work(newer := checkpoint(1, succeeded={1}, listed={1}))
    roll_call.drop_undone_work(newer)
    assert [(row.index, row.succeeded) for row in roll_call.results()] == [(1, True)]
    assert roll_call.tasks["main"].succeeded == {1}
    roll_call.drop_undone_work(checkpoint(1, failed={1}, listed={1}))
    assert [(row.index, row.succeeded) for row in roll_call.results()] == [(1, False)]
