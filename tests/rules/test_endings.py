"""How each format's jobs count failures, back off and end, as pure code."""

import pytest

from activities.payloads import PodObservation, Setback
from muster.models.status import Phase
from scheduler.protocol import Fate
from scheduler.records.pods import read_job_pod
from tests.formats import builders
from tests.formats.builders import batch, child, jobset, template, training, volcano
from tests.rules.builders import DONE, EVICTED, GONE, RUNNING, Admitted, failed
from tests.support.batch import task
from workflows.batch_job.pod_events import PodEventHandler
from workflows.batch_job.state import Outcome

DRAINED = PodObservation(fate=Fate.EVICTED, alive=False, exit_codes={"main": 143}, disrupted=True)
IN_PLACE = template({"restartPolicy": "OnFailure"})
ON_DISRUPTION = {"onPodConditions": [{"type": "DisruptionTarget"}]}


def restarted(count):
    return RUNNING.model_copy(update={"restarts": count, "exit_codes": {"main": 1}})


@pytest.mark.parametrize(
    ("workers_minimum", "jobs_minimum", "phase"), [(2, None, "Failed"), (None, 2, "Succeeded")]
)
def test_a_task_needs_its_replicas_unless_the_job_needs_less(workers_minimum, jobs_minimum, phase):
    workers = builders.task("worker", 4, minAvailable=workers_minimum)
    run = Admitted.of(volcano(builders.task("master"), workers, minAvailable=jobs_minimum))
    assert run.see({"master-0": failed(3)}) is None
    assert run.see({"worker-0": failed(), **{f"worker-{n}": DONE for n in (1, 2, 3)}})[0] == phase
    assert phase == "Succeeded" or run.tally.failure.pod == "j-master-0"


@pytest.mark.parametrize("form", ["volcano", "native"])
@pytest.mark.parametrize(
    ("workers_minimum", "jobs_minimum", "phase"),
    [
        (2, None, "Failed"),
        (2, 3, "Failed"),
        (2, 4, "Failed"),
        (None, None, "Failed"),
        (None, 2, "Succeeded"),  # Below the tasks' sum, Volcano looks at the job's alone.
        (None, 4, "Succeeded"),
    ],
)
def test_a_failed_master_beside_four_good_workers(form, workers_minimum, jobs_minimum, phase):
    tasks = builders.task("master"), builders.task("worker", 4, minAvailable=workers_minimum)
    if form == "volcano":
        run = Admitted.of(volcano(*tasks, minAvailable=jobs_minimum))
    else:
        run = Admitted(*tasks, minAvailable=jobs_minimum, onPodFailure="Continue")
    assert run.see({"master-0": failed(), **{f"worker-{n}": DONE for n in range(4)}})[0] == phase


@pytest.mark.parametrize(
    ("problem", "ending"),
    [
        ("it was deleted", ("Failed", "PodEvicted")),
        ("Preempted: by Volcano", ("Queued", "PodEvicted")),
    ],
)
def test_a_volcano_jobs_restart_for_a_lost_pod_is_a_run_unless_it_was_preempted(problem, ending):
    policies = [{"event": "PodEvicted", "action": "RestartJob"}]
    run = Admitted.of(volcano(builders.task("a"), policies=policies, maxRetry=1))
    assert run.see({"a-0": GONE.model_copy(update={"problem": problem})}) == ending


def test_task_failed_adds_up_the_restarts_of_the_tasks_live_pods():
    policies = [{"event": "TaskFailed", "action": "TerminateJob"}]
    run = Admitted.of(volcano(builders.task("a", 3), builders.task("b"), policies=policies))
    assert run.see({"a-0": restarted(2), "b-0": restarted(2)}) is None
    assert run.see({"a-1": restarted(2), "a-0": DONE.model_copy(update={"restarts": 2})}) is None
    assert run.see({"a-2": restarted(1)}) == ("Failed", "TaskFailed")


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_task_failed_under_continue_does_not_depend_on_which_pod_ends_last(order):
    policies = [{"event": "TaskFailed", "action": "TerminateJob"}]
    run = Admitted(task(replicas=2), onPodFailure="Continue", minAvailable=1, policies=policies)
    outcomes = [run.see({f"main-{n}": DONE if n else failed(7)}) for n in order]
    assert (outcomes, run.tally.failure.exit_code) == ([None, ("Failed", "TaskFailed")], 7)


def test_a_kubernetes_job_backs_off_from_ten_seconds_until_a_pod_succeeds():
    run = Admitted.of(batch(parallelism=3, completions=3, backoffLimit=9))
    run.see({"main-0": failed()})
    assert (run.launch(9.9), run.launch(0.2)) == ([], ["main-0-r1"])
    run.see({"main-0-r1": failed(), "main-1": failed()})
    assert (run.launch(39.9), run.launch(0.2)) == ([], ["main-0-r2", "main-1-r1"])
    run.see({"main-0-r2": failed()})
    run.see({"main-2": DONE})
    assert run.launch() == ["main-0-r3"]
    run.see({"main-0-r3": failed()})
    assert run.launch(10.1) == ["main-0-r4"]


def test_its_six_retries_take_over_ten_minutes():
    run, name = Admitted.of(batch()), "main-0"
    while run.see({name: failed()}) is None:
        [name] = next(filter(None, (run.launch(10) for _ in range(99))))
    assert (name, run.now) == ("main-0-r6", 630)


@pytest.mark.parametrize(
    ("rules", "pod", "outcome", "retries"),
    [
        ([], DRAINED, None, 1),
        ([{"action": "Ignore", **ON_DISRUPTION}], DRAINED, None, 0),
        ([{"action": "Ignore", **ON_DISRUPTION}], GONE, None, 1),
        ([{"action": "FailJob", **ON_DISRUPTION}], DRAINED, ("Failed", "PodFailed"), 0),
    ],
)
def test_a_lost_pod_of_a_kubernetes_job_is_a_failed_pod(rules, pod, outcome, retries):
    run = Admitted.of(batch(parallelism=2, completions=2, podFailurePolicy={"rules": rules}))
    assert run.see({"main-0": EVICTED}) is None and run.gang.stuck_pod() is None
    assert (run.see({"main-0": pod}), run.tally.retries) == (outcome, retries)
    assert (run.gang.doomed, run.gang.surrendered) == ([], {"main": {0}})


def test_a_kubernetes_job_that_loses_its_last_pod_waits_in_the_queue_with_its_work_kept():
    run = Admitted.of(batch(parallelism=2, completions=2))
    assert run.see({"main-0": DONE}) is None
    run.gang.surrender_idle_slots()
    assert run.see({"main-1": DRAINED}) == ("Queued", "PodEvicted") and run.outcome.pause == 10
    run.gang.indexes.restart(run.job.tasks[0])
    assert run.gang.demand()["main"].slots == {1}


def test_only_its_start_needs_the_whole_of_a_kubernetes_job():
    setback = Setback(reason="NodeUnsuitable", message="", launches={0})
    for running in (False, True):
        run = Admitted.of(batch(parallelism=2, completions=2))
        run.gang.round.running = running
        outcome = PodEventHandler(run.gang, run.tally, 0).to_setback(setback, run.first)
        assert (outcome is None) == running


def test_restarts_in_place_fail_it_when_those_of_live_pods_reach_the_limit():
    run = Admitted.of(batch(template=IN_PLACE, completions=4, backoffLimit=2))
    for index in (0, 1, 2):
        assert run.see({f"main-{index}": restarted(1)}) is None
        assert run.see({f"main-{index}": DONE}) is None and run.launch()
    assert run.see({"main-3": restarted(2)}) == ("Failed", "RestartLimitExceeded")


@pytest.mark.parametrize(("completions", "phase"), [(3, "Succeeded"), (2, "Failed")])
def test_a_success_policy_comes_too_late_with_the_last_index(completions, phase):
    spec = {"completionMode": "Indexed", "backoffLimitPerIndex": 0, "parallelism": 2}
    policy = {"rules": [{"succeededIndexes": "1"}]}
    run = Admitted.of(batch(completions=completions, successPolicy=policy, **spec))
    assert run.see({"main-0": failed()}) is None
    assert run.see({"main-1": DONE})[0] == phase


def test_a_work_queue_is_done_once_a_pod_has_succeeded_and_the_others_have_ended():
    run = Admitted.of(batch(parallelism=3))
    assert run.see({"main-0": failed()}) is None
    assert run.see({"main-1": DONE}) is None and run.launch(60) == []
    assert run.see({"main-2": failed()})[0] == "Succeeded"


def test_a_jobsets_jobs_count_their_failures_apart_and_all_run_again_after_a_restart():
    workers = child("w", replicas=2, backoffLimit=1)
    run = Admitted.of(jobset(child("a"), workers, failurePolicy={"maxRestarts": 1}))
    assert run.see({"a-0": DONE, "w-0": failed(), "w-1": failed()}) is None
    assert run.launch(10) == ["w-0-r1", "w-1-r1"]
    assert run.see({"w-1-r1": failed()}) == ("Queued", "TaskFailed")
    assert (run.tally.retries, run.gang.indexes.unfinished("a")) == (1, 1)


@pytest.mark.parametrize(("restarts", "phase"), [(0, "Failed"), (1, "Queued")])
def test_a_jobsets_job_fails_by_restarts_in_place_and_at_its_deadline(restarts, phase):
    workers = child("w", backoffLimit=2, template=IN_PLACE, activeDeadlineSeconds=5)
    manifest = jobset(workers, failurePolicy={"maxRestarts": restarts})
    run = Admitted.of(manifest)
    assert run.see({"w-0": restarted(1)}) is None
    assert run.see({"w-0": restarted(2)}) == (phase, "TaskFailed")
    run = Admitted.of(manifest)
    late = Outcome(phase=Phase.FAILED, reason="RunLimitExceeded", message="")
    assert PodEventHandler(run.gang, run.tally, 5).to_run_limit(late).phase == phase


@pytest.mark.parametrize(
    ("policy", "first", "phase"),
    [("", DONE, "Succeeded"), ("", failed(), "Failed"), ("AllWorkers", DONE, "Failed")],
)
def test_dynamic_workers_fail_a_tf_job_only_if_it_cannot_succeed(policy, first, phase):
    roles = {"PS": 1, "Worker": 3}
    run = Admitted.of(training("TFJob", roles, enableDynamicWorker=True, successPolicy=policy))
    assert run.see({"worker-1": failed(), "worker-2": GONE}) is None
    run.gang.round.slots["worker"].add(2)
    assert run.see({run.launch()[0]: DONE}) is None
    assert run.see({"worker-0": first})[0] == phase


def test_kubeflows_backoff_limit_is_reached_and_not_passed():
    run = Admitted.of(training("PyTorchJob", {"Worker": 2}, runPolicy={"backoffLimit": 2}))
    assert run.see({"worker-0": restarted(1)}) is None
    assert run.see({"worker-1": restarted(1)}) == ("Failed", "RestartLimitExceeded")


def test_each_element_of_a_sweep_has_its_own_requeues():
    run = Admitted(sweep={"count": 2}, requeueExitCodes=[75], maxRequeue=1)
    assert run.see({"main-0": failed(75), "main-1": failed(75)}) is None
    assert run.launch(1) == ["main-0-r1", "main-1-r1"]
    assert run.see({"main-0-r1": DONE, "main-1-r1": failed(75)}) == ("Failed", "PodFailed")


def test_a_sweep_blames_an_element_that_failed_for_good():
    run = Admitted(sweep={"count": 2}, requeueExitCodes=[75])
    run.see({"main-0": failed(3)})
    run.see({"main-1": failed(75)})
    assert run.see({run.launch(1)[0]: DONE})[0] == "Failed"
    assert run.tally.failure.exit_code == 3


def test_reruns_that_use_no_retry_back_off_until_a_pod_lasts():
    run, name = Admitted(onPodFailure="ReplacePod"), "main-0"
    for lasted, pause in ((0, 1), (0, 2), (0, 4), (601, 1)):
        run.now += lasted
        run.see({name: failed()})
        assert run.launch(pause - 0.5) == []
        [name] = run.launch(0.5)


def test_an_elastic_job_backs_off_a_pod_that_is_lost_again_and_again():
    run, name = Admitted(task(replicas=2), minAvailable=1), "main-1"
    for pause in (0, 1, 2):
        run.see({name: GONE})
        run.gang.round.slots["main"].add(1)
        assert pause == 0 or run.launch(pause - 0.5) == []
        [name] = run.launch(0.5)


LOW = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 4Mi. "


@pytest.mark.parametrize(
    ("message", "fate"),
    [
        (
            f"{LOW}Container a was using 9Gi, request is 1Gi, has larger consumption of x. ",
            "Failed",
        ),
        (f"{LOW}Container a was using 900000Ki, which exceeds its request of 0. ", "Failed"),
        ('Container a exceeded its local ephemeral storage limit "1Gi". ', "Failed"),
        ("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ", "Failed"),
        ('Usage of EmptyDir volume "cache" exceeds the limit "1Gi". ', "Failed"),
        (
            f"{LOW}Container a was using 28Ki, request is 0, has larger consumption of x. ",
            "Evicted",
        ),
        (LOW, "Evicted"),
    ],
)
def test_an_eviction_for_its_own_overuse_is_a_failure(message, fate):
    metadata = {
        "name": "p",
        "namespace": "n",
        "uid": "1",
        "ownerReferences": [{"kind": "PodGroup", "name": "j", "uid": "2"}],
        "annotations": {"muster.sh/slot": "main/0", "muster.sh/round": "1"},
    }
    status = {
        "phase": "Failed",
        "reason": "Evicted",
        "message": message,
        "conditions": [{"type": "DisruptionTarget", "status": "True"}],
        "containerStatuses": [{"name": "a"}],
    }
    assert read_job_pod({"metadata": metadata, "spec": {}, "status": status}).fate == fate
