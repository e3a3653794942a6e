"""Reservations for blocked gangs, backfill around them, and advance reservations."""

import pytest

from tests.core.builders import Outcome, job, node, nodes, queue, quota, reservation


def timed(name, replicas=1, runs=100, **fields):
    return job(name, replicas, runs=runs, runLimit=runs, **fields)


def stream(every=20, runs=70, until=4000, **fields):
    return [job(f"s{at}", at=at, runs=runs, **fields) for at in range(0, until, every)]


def test_later_jobs_start_only_if_they_end_in_time_or_use_spare_room():
    later = timed("long", 2, 500, at=2), timed("spare", 1, 500, at=3), timed("short", 1, 96, at=4)
    outcome = Outcome(*nodes(6, cpu=1), timed("busy", 3), timed("gang", 5, at=1), *later)
    assert outcome.starts == {"busy": 0, "spare": 3, "short": 4, "gang": 100, "long": 200}


def test_a_long_job_is_steered_off_the_node_that_the_gang_needs():
    jobs = timed("busy", 2, on="n1"), job("gang", 4, on="n1", at=1), job("long", at=2)
    outcome = Outcome(*nodes(2), *jobs)
    assert (outcome.nodes["long"], outcome.starts["long"], outcome.starts["gang"]) == (
        ["n2"],
        2,
        100,
    )


def test_an_elastic_job_grows_only_into_spare_room():
    jobs = timed("busy", 2), timed("gang", 5, at=1), job("elastic", 6, minAvailable=1, at=2)
    outcome = Outcome(node("n", 6), *jobs)
    assert (len(outcome.nodes["elastic"]), outcome.starts["gang"]) == (1, 100)
    assert outcome.running["elastic"] == 6


def test_a_job_that_outruns_its_estimate_gives_way_when_the_gang_is_due():
    gang = job("gang", 4, at=1, runs=50, preemption={"mayPreempt": False})
    outcome = Outcome(node("n"), timed("busy", 3), gang, job("liar", at=2, runningEstimate=20))
    assert [(e["time"], e["reason"]) for e in outcome.evictions] == [(100, "OutranEstimate")]
    assert outcome.starts["gang"] == 130


def test_a_job_that_cannot_give_way_does_not_backfill_on_an_estimate():
    liar = job("liar", at=2, runningEstimate=20, preemption={"preemptable": False})
    outcome = Outcome(node("n"), timed("busy", 3), timed("gang", 4, at=1), liar)
    assert (outcome.starts["gang"], outcome.starts["liar"]) == (100, 200)


def test_outrunning_an_estimate_is_no_ground_against_a_job_that_passed_nobody():
    jobs = job("slow", runs=500, runningEstimate=20), job("gang", 4, at=1)
    outcome = Outcome(node("n"), *jobs)
    assert outcome.starts["gang"] == 500 and not outcome.evicted


@pytest.mark.parametrize(
    "limit", [node("n"), queue("default", capability={"cpu": 4}), quota({"cpu": 4})]
)
def test_where_ends_are_unknown_a_gang_reserves_after_ten_minutes(limit):
    outcome = Outcome(node("n", 64), limit, job("gang", 4, at=10), *stream())
    assert outcome.starts["s600"] == 600 and outcome.starts["gang"] == 670


def test_a_reservation_gets_past_a_job_that_never_ends():
    forever = job("forever", on="n1", at=605)
    others = stream(every=30, on="n2", cpu=1)
    outcome = Outcome(
        *nodes(2), job("pin", on="n1", runs=606), forever, job("gang", cpu=4, at=10), *others
    )
    assert outcome.starts["gang"] < 1400


def test_a_gang_stuck_behind_an_endless_job_does_not_stop_another_from_reserving():
    stuck = job("forever", on="n1"), job("stuck", 4, on="n1", at=1)
    outcome = Outcome(*nodes(2), *stuck, job("gang", 4, on="n2", at=10), *stream(on="n2"))
    assert outcome.starts["gang"] == 670


def test_a_gang_waiting_for_its_own_quota_holds_no_other_namespace_back():
    jobs = job("forever"), job("gang", 4, at=1), job("other", 3, namespace="other", at=900)
    assert Outcome(node("n", 6), quota({"cpu": 4}), *jobs).starts["other"] == 900


@pytest.mark.parametrize(
    "huge", [job("huge", 9), job("huge", 4, on="gone"), job("huge", 4, queue="q")]
)
def test_a_job_that_could_never_fit_blocks_nobody(huge):
    capped = queue("q", capability={"cpu": 3})
    outcome = Outcome(node("n"), capped, timed("busy", 2, 2000), huge, job("late", 2, at=900))
    assert outcome.starts["late"] == 900


def test_an_advance_reservation_keeps_its_nodes_for_its_users():
    window = reservation("demo", nodes=["n1"], start=1000, end=2000, groups=["sales"])
    own = job("own", 4, reservation="demo", group="sales", runs=10)
    others = timed("long", 1, 1500), timed("short", 1, 1000, at=0), job("unknown")
    outcome = Outcome(node("n1"), window, own, *others)
    assert outcome.starts == {"short": 0, "own": 1000, "long": 2000, "unknown": 2000}


def test_a_job_left_on_reserved_nodes_makes_way():
    selector = {"matchLabels": {"host": "n1"}}
    window = reservation("demo", nodeSelector=selector, start=1000, end=2000, drainBefore="1m")
    outcome = Outcome(*nodes(2), window, job("old", priority=9), job("own", 4, reservation="demo"))
    assert (outcome.starts["own"], outcome.nodes["own"]) == (1030, ["n1"] * 4)
    assert outcome.running["old"] == 1
