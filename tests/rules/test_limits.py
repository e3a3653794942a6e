"""Limits and minima that keep a job from waiting for ever."""

from muster.manifests import read_job
from muster.models.status import JobStatus, Phase
from scheduler.core import gang_of, scheduling_view
from tests.rules.builders import Admitted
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
