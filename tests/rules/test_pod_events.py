"""What a running job does about its pods, as pure code."""

import pytest

from activities.payloads import PodObservation, Setback
from muster.errors import InvalidJob
from scheduler.protocol import Fate, StopOrder
from tests.rules.builders import DONE, EVICTED, GONE, RUNNING, Admitted, failed
from tests.support.batch import task
from workflows.batch_job.pod_events import PodEventHandler


def test_losing_a_member_outranks_the_crash_of_its_peers():
    run = Admitted(task(replicas=2))
    outcome = run.see({"main-0": failed(), "main-1": GONE}, dead_nodes=["n2"])
    assert (outcome, run.tally.retries, run.tally.failure) == (("Queued", "NodeLost"), 0, None)


def test_a_job_that_has_finished_ignores_a_late_preemption():
    order = StopOrder(reason="Preempted", message="")
    assert Admitted().see({"main-0": DONE}, stopping=True, order=order)[0] == "Succeeded"
    assert Admitted().see({"main-0": failed()}, stopping=True, order=order)[1] == "Preempted"


def test_a_job_that_is_not_rerunnable_fails_on_a_lost_pod():
    assert Admitted(rerunnable=False).see({"main-0": GONE}) == ("Failed", "PodEvicted")


def test_an_elastic_job_gives_back_a_lost_slot_and_reuses_it_only_once_the_pod_has_gone():
    run = Admitted(task(replicas=3), minAvailable=2)
    assert run.see({"main-2": EVICTED}) is None and run.gang.surrendered == {"main": {2}}
    run.gang.round.slots["main"].add(2)
    assert run.launch() == []
    run.see({"main-2": GONE})
    assert run.launch() == ["main-2-r1"]


def test_a_failed_bind_rolls_back_the_gang_only_below_its_minimum():
    setback = Setback(reason="BindFailed", message="", launches={2}, nodes=["n3"])
    for minimum, requeued in ((3, True), (2, False)):
        run = Admitted(task(replicas=3), minAvailable=minimum)
        outcome = PodEventHandler(run.gang, run.tally, 0).to_setback(setback, run.first)
        assert (bool(outcome), run.gang.doomed, run.tally.avoid) == (requeued, ["j-main-2"], ["n3"])


def test_restart_pod_keeps_the_slot_backs_off_and_runs_out():
    run = Admitted(task(replicas=2), onPodFailure="RestartPod", maxRetry=2)
    assert run.see({"main-1": failed()}) is None and not run.gang.surrendered
    assert (run.launch(0.9), run.launch(0.1)) == ([], ["main-1-r1"])
    run.see({"main-1-r1": failed()})
    assert (run.launch(1.9), run.launch(0.2)) == ([], ["main-1-r2"])
    assert run.see({"main-1-r2": failed(9)}) == ("Failed", "PodFailed")
    assert run.tally.failure.exit_code == 9


def test_restart_task_runs_its_finished_pods_again_under_new_names_and_spares_other_tasks():
    policies = [{"event": "PodFailed", "action": "RestartTask"}]
    run = Admitted(task(replicas=3, policies=policies), task(name="other"), maxRetry=1)
    assert run.see({"main-0": DONE, "main-1": failed(), "main-2": RUNNING}) is None
    assert run.gang.doomed == ["j-main-2"]
    run.see({"main-2": GONE})
    assert run.launch(1) == ["main-0-r1", "main-1-r1", "main-2-r1"]


def test_task_policies_win_and_exit_codes_select():
    ends = [{"exitCode": 3, "action": "TerminateJob"}]
    holds = [{"event": "*", "action": "AbortJob"}]
    for code, phase in ((3, "Failed"), (4, "Held")):
        assert (
            Admitted(task(policies=ends), policies=holds).see({"main-0": failed(code)})[0] == phase
        )
    assert Admitted(policies=holds).see({"main-0": DONE})[0] == "Succeeded"


def test_continue_judges_the_job_at_the_end_by_its_minimum():
    for minimum, phase in ((2, "Succeeded"), (3, "Failed")):
        run = Admitted(task(replicas=3), onPodFailure="Continue", minAvailable=minimum)
        assert run.see({"main-0": failed(), "main-1": DONE}) is None
        assert run.see({"main-2": DONE})[0] == phase


def test_min_success_ends_the_job_at_once():
    run = Admitted(task(replicas=3), minSuccess=2)
    assert run.see({"main-0": DONE}) is None
    assert run.see({"main-2": DONE})[0] == "Succeeded"


def test_a_timeout_is_called_off_when_the_evicted_pod_runs_again():
    policies = [{"event": "PodEvicted", "action": "TerminateJob", "timeout": "10s"}]
    for recovers in (True, False):
        run = Admitted(task(replicas=2), policies=policies)
        assert run.see({"main-0": GONE}) is None
        if recovers:
            run.gang.round.slots["main"].add(0)
            run.see({run.launch()[0]: RUNNING})
        run.now = 10
        assert run.see() == (None if recovers else ("Failed", "PodEvicted"))


def test_a_pod_that_stays_pending_meets_its_policy():
    run = Admitted(policies=[{"event": "PodPending", "action": "AbortJob", "timeout": "5s"}])
    assert run.see() is None
    run.now = 5
    assert run.see() == ("Held", "Aborted")


def test_restarts_in_place_count_against_the_restart_limit():
    run = Admitted(restartLimit=1)
    crashing = RUNNING.model_copy(update={"restarts": 1, "exit_codes": {"main": 2}})
    assert run.see({"main-0": crashing}) is None
    again = crashing.model_copy(update={"restarts": 2})
    assert run.see({"main-0": again}) == ("Failed", "RestartLimitExceeded")


def test_a_sweep_reuses_slots_then_asks_for_fewer():
    run = Admitted(sweep={"indexes": "1-4", "maxParallel": 3})
    run.see({"main-2": failed()})
    assert [(one.index, one.slot) for one in run.gang.launch(1, 0)] == [(4, 1)]
    run.see({"main-1": DONE})
    assert run.gang.demand()["main"].slots == {1, 2}
    assert run.see({"main-3": DONE, "main-4": DONE}) == ("Failed", "PodFailed")


def test_a_big_sweeps_table_and_state_stay_small_and_keep_the_failures():
    run = Admitted(sweep={"count": 3000, "maxParallel": 100})
    names = [one.pod_name("j")[2:] for one in run.first]
    talkative = DONE.model_copy(update={"message": "x" * 200})
    while names:
        run.see({name: failed() if name == "main-2999" else talkative for name in names})
        names = run.launch()
    assert [row.index for row in run.tally.unstored] == list(range(3000))
    assert run.tally.results[-1].index == 2999 and len(run.tally.results) < 1000


def test_a_task_that_waits_for_failed_pods_fails_the_job():
    for iteration, outcome in (("all", ("Failed", "DependencyNeverMet")), ("any", None)):
        last = task(name="last", dependsOn={"name": ["a", "b"], "iteration": iteration})
        run = Admitted(task(name="a"), task(name="b"), last, onPodFailure="Continue")
        assert run.see({"a-0": failed()}) == outcome
    assert run.see({"b-0": failed()}) == ("Failed", "DependencyNeverMet")


def test_a_task_that_has_started_outlives_the_task_that_it_waited_for():
    last = task(name="last", dependsOn={"name": ["a"]})
    run = Admitted(task(name="a"), last, onPodFailure="Continue")
    run.see({"a-0": RUNNING})
    assert run.launch() == ["last-0"]
    assert run.see({"a-0": failed()}) is None


def test_an_element_that_stays_pending_fails_when_it_has_no_retry_left():
    policies = [{"event": "PodPending", "action": "RestartPod", "timeout": "5s"}]
    run = Admitted(sweep={"count": 2, "maxParallel": 1}, policies=policies)
    run.now = 5
    assert run.see() is None and run.gang.doomed == ["j-main-0"]
    assert run.launch() == []
    run.see({"main-0": GONE})
    assert run.launch() == ["main-1"]
    assert run.see({"main-1": DONE}) == ("Failed", "PodFailed")
    assert run.gang.indexes.failed_indexes() == "0"


def test_a_sweep_that_is_not_rerunnable_loses_only_the_element():
    run = Admitted(sweep={"count": 3, "maxParallel": 2}, rerunnable=False)
    assert run.see({"main-0": GONE, "main-1": DONE}, dead_nodes=["n2"]) is None
    assert run.launch() == ["main-2"]
    assert run.see({"main-2": GONE}) == ("Failed", "PodFailed")
    assert run.gang.indexes.failed_indexes() == "0,2"


def test_a_job_that_is_not_rerunnable_is_requeued_when_volcano_preempts_it():
    preempted = PodObservation(fate=Fate.EVICTED, problem="Preempted: by Volcano")
    assert Admitted(rerunnable=False).see({"main-0": preempted}) == ("Queued", "Preempted")


def test_a_job_with_nothing_left_to_run_is_judged_and_not_requeued():
    for event, action, last, phase in (
        ("TaskFailed", "RestartJob", failed(), "Failed"),
        ("TaskCompleted", "AbortJob", DONE, "Succeeded"),
    ):
        policies = [{"event": event, "action": action}]
        run = Admitted(sweep={"count": 2}, policies=policies, onPodFailure="Continue", maxRetry=1)
        assert run.see({"main-0": DONE, "main-1": last})[0] == phase
        assert run.tally.retries == 0


def test_resume_job_is_no_answer_to_a_failed_pod():
    with pytest.raises(InvalidJob, match="onPodFailure: ResumeJob"):
        Admitted(onPodFailure="ResumeJob")


def test_a_rejected_hook_requeues_even_an_elastic_job():
    run = Admitted(sweep={"count": 3}, preExec={"command": ["true"]})
    assert run.see({"pre": PodObservation(fate=Fate.REJECTED, alive=False)}) == (
        "Queued",
        "PodRejected",
    )
