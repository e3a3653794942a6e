"""Limits and minima that keep a job from waiting for ever."""

import pytest

from muster.manifests import read_job
from muster.models.status import JobStatus, Phase
from scheduler.core import gang_of, scheduling_view
from tests.rules.builders import RUNNING, Admitted
from tests.support.batch import job, task
from workflows.batch_job.deadlines import time_limits
from workflows.batch_job.state import Outcome, Tally, WorkflowState


def test_a_post_exec_pod_has_a_limit_even_if_the_job_has_none():
    gang = Admitted(postExec={"command": ["true"]}).gang
    status = JobStatus(name="j", namespace="default", phase=Phase.QUEUED)
    ended = Outcome(phase=Phase.SUCCEEDED, reason="Completed", message="")
    limits = time_limits(gang, WorkflowState(status=status, ending=ended, ending_at=100))
    assert [(time, outcome.reason) for time, outcome in limits] == [(21_700, "PostExecFailed")]


def test_an_elastic_gang_always_includes_a_pod_of_a_task_that_others_wait_for():
    follower = task(name="follower", replicas=3, dependsOn={"name": ["leader"]})
    spec, _ = read_job(job("j", follower, task(name="leader"), minAvailable=2), suffix="")
    assert [task.minimum for task in gang_of(scheduling_view(spec)).tasks] == [0, 1]


def test_the_active_deadline_of_independent_pods_does_not_wait_for_them_to_run():
    run = Admitted(independentPods=True, activeDeadline=60)
    status = JobStatus(name="j", namespace="default", phase=Phase.ADMITTED)
    limits = time_limits(run.gang, WorkflowState(status=status, tally=Tally(active_since=100)))
    assert [(time, outcome.reason) for time, outcome in limits] == [(160, "DeadlineExceeded")]


SAVING = RUNNING.model_copy(update={"saving": True})
HELD = SAVING.model_copy(update={"held_to_save": True})


@pytest.mark.parametrize(
    ("chief", "worker", "spare"),
    [(RUNNING, HELD, 0), (HELD, RUNNING, 300), (SAVING, SAVING, 300), (HELD, HELD, 7 * 86400)],
)
def test_a_last_save_gets_a_week_past_the_limit_only_if_no_pod_works(chief, worker, spare):
    decides = task(name="chief", policies=[{"event": "TaskCompleted", "action": "CompleteJob"}])
    run = Admitted(decides, task(name="worker"), artifacts=["a"], runLimit=60)
    run.see({"chief-0": chief, "worker-0": worker})
    state = WorkflowState(status=JobStatus(name="j", namespace="default", phase=Phase.RUNNING))
    state.round.clock_started_at = 0
    assert [time for time, _ in time_limits(run.gang, state)] == [60 + spare]
