"""Limits and minima that keep a job from waiting for ever."""

from muster.manifests import read_job
from muster.models.status import JobStatus, Phase
from scheduler.core import gang_of, scheduling_view
from tests.support.batch import job, task
from workflows.batch_job.deadlines import time_limits
from workflows.batch_job.state import Outcome, WorkflowState


def test_a_post_exec_pod_has_a_limit_even_if_the_job_has_none():
    spec, _ = read_job(job("j", postExec={"command": ["true"]}), suffix="")
    status = JobStatus(name="j", namespace="default", phase=Phase.QUEUED)
    ended = Outcome(phase=Phase.SUCCEEDED, reason="Completed", message="")
    limits = time_limits(spec, WorkflowState(status=status, ending=ended, ending_at=100))
    assert [(time, outcome.reason) for time, outcome in limits] == [(21_700, "PostExecFailed")]


def test_an_elastic_gang_always_includes_a_pod_of_a_task_that_others_wait_for():
    follower = task(name="follower", replicas=3, dependsOn={"name": ["leader"]})
    spec, _ = read_job(job("j", follower, task(name="leader"), minAvailable=2), suffix="")
    assert [task.minimum for task in gang_of(scheduling_view(spec)).tasks] == [0, 1]


def test_a_disruption_rule_that_is_not_honoured_is_warned_about():
    rules = [{"action": "Count", "onPodConditions": [{"type": "DisruptionTarget"}]}]
    spec = {"template": task()["template"], "podFailurePolicy": {"rules": rules}}
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec}
    assert "Count is not honoured" in read_job(manifest, suffix="")[1][0]
