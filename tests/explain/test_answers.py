"""Single cases of advice, estimates and resumed simulations, on the core alone."""

import json
from dataclasses import replace

import pytest

from muster.errors import InvalidJob
from muster.models.advice import Verdict
from muster.models.reasons import OPERATOR, word
from orchestrator.backend.advice import shadow_runner
from scheduler.core import gang_of
from scheduler.core.whatif.dry_run import advise, dry_run
from scheduler.core.whatif.forecast import forecast
from scheduler.core.whatif.shadow import ShadowScheduler
from tests.core.builders import Core, Outcome, job, node, nodes, pod, queue, quota


def snapshot_of(*items, now=10):
    core = Core(*items)
    core.schedule(0)
    return core.snapshot(now)


def ask(snapshot, new):
    return dry_run(ShadowScheduler(), snapshot, gang_of(new))


def test_a_quota_that_is_in_use_is_busy_and_one_that_is_too_small_never_fits():
    snapshot = snapshot_of(*nodes(3), quota({"cpu": "6"}), job("a", 4))
    busy, never = ask(snapshot, job("b", 3)), ask(snapshot, job("b", 7))
    assert (busy.verdict, busy.reason, busy.largest_size) == (Verdict.BUSY, "QuotaExceeded", 2)
    assert (never.verdict, never.reason) == (Verdict.NEVER_FITS, "QuotaExceeded")


def test_nodes_are_grouped_by_cause():
    snapshot = snapshot_of(node("a", 1), node("b", 1), node("c", unschedulable=True), node("d"))
    advice = ask(snapshot, job("new", 3, cpu=2))
    assert (advice.nodes, advice.largest_size) == (["d"], 2)
    assert [cause.nodes for cause in advice.causes] == [["a", "b"], ["c"]]


def test_a_job_that_fair_share_puts_behind_is_told_so():
    shared = queue("default", {"muster.sh/fair-share": "namespace"})
    core = Core(*nodes(1), shared, job("a", cpu=4, namespace="greedy"))
    core.schedule(0)
    core.add(job("b", namespace="greedy", at=1), job("c", namespace="modest", at=2))
    advice = advise(ShadowScheduler(), core.snapshot(100), "greedy/b")
    assert advice.position == 2
    assert "greedy has had 100% of the queue's recent use" in advice.notes[0]


def test_an_estimate_says_why_it_is_unknown():
    def estimate(*items, **options):
        snapshot = snapshot_of(*nodes(1), *items, job("z", cpu=4))
        found = forecast(ShadowScheduler(), snapshot, **options).estimate("default/z")
        return found._replace(message=word(found.message, OPERATOR))

    assert "1 job has no run limit or estimate (default/a)" in estimate(job("a")).message
    assert "1 job has no run limit" in estimate(job("a", runningEstimate=5)).message
    assert "other jobs have ended" in estimate(pod("theirs", "n1")).message
    assert "too far back" in estimate(job("a", runLimit=60), patient=lambda: False).message
    assert estimate(job("a", runningEstimate=5, runLimit=60)).time.timestamp() == 60
    leaving = pod("theirs", "n1", deletionTimestamp="1970-01-01T00:00:40Z")
    assert estimate(leaving).time.timestamp() == 40


async def test_one_forecast_serves_every_job_until_something_changes(monkeypatch):
    runs = []
    monkeypatch.setattr(
        shadow_runner, "forecast", lambda *given: runs.append(1) or forecast(*given)
    )
    items = [*nodes(1), *(job(name, cpu=4, runLimit=100) for name in "abc")]
    snapshot, estimator = snapshot_of(*items), shadow_runner.Estimator()
    assert (await estimator.of_waiting(snapshot, "default/b")).time.timestamp() == 100
    assert (
        await estimator.of_waiting(replace(snapshot, now=30), "default/c")
    ).time.timestamp() == 200
    assert len(runs) == 1
    grown = snapshot_of(*items, node("more"), now=35)
    assert (await estimator.of_waiting(grown, "default/c")).time.timestamp() == 100


def resumed(name, **state):
    marks = {"muster.sh/sim-state": json.dumps(state)}
    return job(name, 2, cpu=2, runs=100, annotations=marks)


def test_a_simulation_starts_from_running_jobs_and_their_waits():
    running = [{"task": "main", "node": "n1"}, {"task": "main", "node": "n2"}]
    jobs = [
        resumed("young", waited=5),
        resumed("old", waited=50),
        resumed("a", ran=70, running=running),
    ]
    outcome = Outcome(*nodes(2, cpu=2), *jobs)
    assert (outcome.starts, outcome.nodes["a"]) == ({"a": 0, "old": 30, "young": 130}, ["n1", "n2"])
    assert "no node n2" in Outcome(*nodes(1), *jobs).result.warnings[0]


@pytest.mark.parametrize("state", [{"ran": -1}, {"running": [{"task": "other", "node": "n1"}]}])
def test_a_malformed_head_start_is_refused_by_name(state):
    with pytest.raises(InvalidJob, match="sim-state"):
        Outcome(*nodes(1), resumed("a", **state))


def test_a_reason_in_which_only_the_clock_has_moved_is_not_news():
    core = Core(*nodes(1), job("a", cpu=4, runLimit="1h"), job("b", cpu="500m"))
    core.schedule(0)
    early, late = (core.explain("default/b", now).message for now in (10, 3000))
    timeless = OPERATOR._replace(clock=False)
    assert word(early, OPERATOR) != word(late, OPERATOR)
    assert word(early, timeless) == word(late, timeless)
    assert "500m" in word(late, timeless)
