"""Where a retry goes, and what a bad node's failure costs."""

from muster.models.reports import NodeExclusion
from muster.models.status import Phase
from scheduler.core.policy.exclusions import NodeExclusions
from tests.core import builders as core
from tests.rules.builders import DONE, Admitted, failed
from tests.support.batch import task

AGAIN, OVER = (Phase.QUEUED, "PodFailed"), (Phase.FAILED, "PodFailed")


def failed_on(node):
    return failed().model_copy(update={"node": node})


def next_round(job):
    job.gang.round.pods.clear()
    job.tally.forget_round()
    job.gang.indexes.put_back("main", 0)
    assert job.launch() == ["main-0"]


def test_a_gang_avoids_the_node_of_its_first_failure_and_not_its_peers():
    job = Admitted(task(replicas=2), maxRetry=1)
    job.see({"main-0": failed_on("a"), "main-1": failed_on("b")}, first_failed="j-main-1")
    assert (job.gang.failures.to_avoid(), job.tally.failure.node) == (["b"], "b")


def test_a_bad_node_costs_no_retry_three_times():
    job = Admitted(task())
    for _ in range(3):
        assert job.see({"main-0": failed_on("a")}, bad_nodes=["a"]) == AGAIN
        next_round(job)
    assert (job.see({"main-0": failed_on("a")}, bad_nodes=["a"]), job.tally.retries) == (OVER, 0)
    once = Admitted(task(), rerunnable=False)
    assert once.see({"main-0": failed_on("a")}, bad_nodes=["a"]) == OVER


def test_a_retry_is_given_back_once_when_the_node_proves_bad_later():
    job = Admitted(task(), maxRetry=1)
    assert (job.see({"main-0": failed_on("a")}), job.tally.retries) == (AGAIN, 1)
    next_round(job)
    assert job.see({"main-0": failed_on("b")}, bad_nodes=["a"]) == AGAIN
    next_round(job)
    assert job.see({"main-0": failed_on("b")}, bad_nodes=["a"]) == OVER


def test_elements_and_kubernetes_jobs_are_not_charged_for_a_bad_node():
    independent = {"independentPods": True, "onPodFailure": "RestartPod"}
    for job in (
        Admitted(task(), sweep={"count": 1}),
        Admitted(task(backoffLimit=0), **independent),
    ):
        assert job.see({"main-0": failed_on("a")}, bad_nodes=["a"]) is None
        assert job.launch(after=60) == ["main-0-r1"]
        assert job.see({"main-0-r1": failed_on("b")}, bad_nodes=["a"])[0] is Phase.FAILED


def test_a_replacement_moves_only_if_another_node_has_room_and_its_gang_stays_whole():
    def replaced(**seen):
        job = Admitted(task(replicas=2), maxRetry=1, onPodFailure="RestartPod")
        job.see({"main-0": failed_on("a")}, slots_on={"a": {"main": {0}}}, **seen)
        return job, job.launch(after=5)

    assert replaced()[1] == ["main-0-r1"]
    job, launched = replaced(room_elsewhere=["main"])
    assert (launched, job.gang.surrendered) == ([], {"main": {0}})
    job.now += 30
    assert (job.see(), job.tally.retries) == ((Phase.QUEUED, "GrantWithdrawn"), 1)


def test_in_a_full_cluster_an_element_waits_for_a_slot_on_another_node():
    job = Admitted(task(), sweep={"count": 4, "maxParallel": 2}, maxRetry=1)
    slots_on = {"a": {"main": {0}}}
    job.see({"main-0": failed_on("a")}, slots_on=slots_on)
    assert job.launch(after=5) == ["main-2"]
    job.see({"main-1": DONE, "main-2": DONE}, slots_on=slots_on)
    assert job.launch() == ["main-0-r1", "main-3"]
    assert job.gang.round.pods["j-main-0-r1"].launch.slot == 1
    job.see({"main-0-r1": DONE})
    assert job.gang.failures.to_avoid() == []


def excluding(state, **scope):
    item = NodeExclusion(node="n1", state=state, reason="pods failed there", **scope)
    return NodeExclusions(items=[item], limit=1).as_object()


def test_the_core_keeps_only_the_tenants_concerned_off_a_node_and_says_why():
    bob = {"annotations": {"muster.sh/sim-user": "bob"}}
    nodes = core.node("n1", cpu=1), core.node("n2", cpu=1)
    scheduler = core.Core(*nodes, core.job("first"), core.job("second", at=1))
    scheduler.add(excluding("SetAside", user="ann"))
    assert scheduler.grants(2) == {"first": ["n2"]}
    assert "1 node is set aside, as pods failed there" in scheduler.why("second", 2).message
    scheduler.add(core.job("bobs", at=2, **bob))
    assert scheduler.grants(2) == {"bobs": ["n1"]}
    scheduler.remove_job("default/bobs")
    assert scheduler.grants(3) == {}
    scheduler.add(excluding("OnTrial", user="ann"))
    assert scheduler.grants(3) == {"second": ["n1"]}


def test_a_suspect_node_still_takes_a_job_that_could_not_run_without_it():
    for state, grants in (("Suspect", {"wide": ["n1", "n2"]}), ("SetAside", {})):
        nodes = core.node("n1", cpu=1), core.node("n2", cpu=1)
        assert core.Core(*nodes, excluding(state), core.job("wide", 2)).grants() == grants
