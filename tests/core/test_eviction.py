"""Preemption and reclaim: who is evicted, and who is not."""

import pytest

from tests.core.builders import (
    GPU,
    Outcome,
    job,
    manifest,
    node,
    nodes,
    priority_class,
    queue,
    task,
)

URGENT = {"priority": 9, "at": 100}


def test_of_sets_that_lose_the_same_work_the_one_with_the_fewest_pods_is_taken():
    small = [job(f"s{n}", on="n1") for n in range(4)]
    outcome = Outcome(*nodes(2), job("large", cpu=4, on="n2"), *small, job("u", cpu=4, **URGENT))
    assert outcome.evicted == {"large": 1}


def test_the_fewest_victims_are_found_where_greed_would_miss_them():
    low = job("cpu", cpu=6), job("gpu", gpu=6), job("both1", cpu=3, gpu=3), job("idle", cpu=2)
    outcome = Outcome(node("n", 12, gpu=9), *low, job("u", cpu=3, gpu=3, **URGENT))
    assert outcome.evicted == {"both1": 1}


def test_surplus_goes_first_from_whichever_node_helps():
    elastic = job("elastic", 6, minAvailable=2)
    outcome = Outcome(*nodes(2), elastic, job("solid", cpu=2), job("u", cpu=4, on="n1", **URGENT))
    assert outcome.evicted == {"elastic": 4} and outcome.running["elastic"] == 2


def test_an_elastic_job_never_shrinks_below_its_minimum_and_grows_again():
    elastic = job("elastic", 4, minAvailable=3)
    outcome = Outcome(node("n"), elastic, job("u", 2, runs=50, **URGENT))
    assert outcome.evicted == {"elastic": 4} and outcome.running["elastic"] == 4


def test_the_lowest_priority_goes_first_and_then_the_least_lost_work():
    low = job("old"), job("young", at=50), job("mid", at=90, priority=1)
    outcome = Outcome(node("n", 3), *low, job("u", **URGENT))
    assert outcome.evicted == {"young": 1}
    assert "default/u" in outcome.evictions[0]["message"]


def test_a_victim_keeps_its_place():
    jobs = job("victim", 4, runs=200), job("next", 4, at=1), job("u", 4, runs=10, **URGENT)
    assert Outcome(node("n"), *jobs).starts["next"] == 340


def test_two_preemptors_each_get_their_own_victim():
    jobs = job("a", 2), job("b", 2), job("u1", 2, **URGENT), job("u2", 2, priority=9, at=110)
    outcome = Outcome(node("n"), *jobs)
    assert (outcome.starts["u1"], outcome.starts["u2"]) == (130, 140)


def test_room_that_a_hold_does_not_need_stays_usable():
    jobs = job("low", cpu=4), job("u", cpu=4, **URGENT), job("small", cpu=2, at=110)
    assert Outcome(node("n", 6), *jobs).starts["small"] == 110


def test_preemption_also_frees_quota():
    capped = queue("default", capability={"cpu": 2})
    outcome = Outcome(*nodes(2), capped, job("low", 2, on="n1"), job("u", 2, on="n2", **URGENT))
    assert outcome.starts["u"] == 130


@pytest.mark.parametrize(
    ("terms", "start"),
    [
        ({}, 130),
        ({"preemptable": False}, 1000),
        ({"protectFirst": 300}, 330),
        ({"protectAfter": 90}, 1000),
        ({"protectAfter": 110}, 130),
        ({"protectAfterPercent": 5}, 1000),
        ({"protectLast": 950}, 1000),
        ({"protectLastPercent": 50}, 130),
        ({"maxCount": 0}, 1000),
    ],
)
def test_protections(terms, start):
    low = job("low", 4, runs=1000, runLimit=1000, preemption=terms)
    assert Outcome(node("n"), low, job("u", **URGENT)).starts["u"] == start


@pytest.mark.parametrize("terms", [{"maxCount": 1}, {"maxTotalTime": 30}])
def test_caps_on_being_preempted(terms):
    urgent = job("u1", runs=10, **URGENT), job("u2", priority=9, at=200)
    outcome = Outcome(node("n"), job("low", 4, preemption=terms), *urgent)
    assert outcome.evicted == {"low": 4} and "Protected" in outcome.waiting["u2"]


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"priorityClassName": "polite"}, None),
        ({"spec": {"preemptionPolicy": "Never"}}, None),
        ({"preemption": {"delay": 50}}, 180),
    ],
)
def test_a_preemptors_own_terms(fields, start):
    polite = priority_class("polite", 9, preemptionPolicy="Never")
    outcome = Outcome(node("n"), polite, job("low", 4), job("u", **URGENT, **fields))
    assert outcome.starts.get("u") == start


@pytest.mark.parametrize("limit", [{"minAvailable": 3}, {"maxUnavailable": "25%"}])
def test_a_disruption_budget_is_kept_across_preemptions(limit):
    spec = {"selector": {"matchLabels": {"app": "db"}}, **limit}
    budget = manifest("policy/v1", "PodDisruptionBudget", "db", spec=spec)
    low = [job(f"db{n}", tasks=[task(labels={"app": "db"})]) for n in range(4)]
    urgent = job("two", 2, **URGENT), job("one", **URGENT), job("more", priority=9, at=200)
    outcome = Outcome(node("n"), budget, *low, *urgent)
    assert sum(outcome.evicted.values()) == 1 and {"two", "more"} <= outcome.waiting.keys()


def test_priority_does_not_reach_across_queues():
    jobs = job("a", 2, queue="a"), job("b", 3, queue="b", **URGENT)
    assert not Outcome(node("n"), queue("a"), queue("b"), *jobs).evicted


def test_reclaim_stops_at_the_shares():
    a = [job(f"a{n}", queue="a") for n in range(8)]
    b = [job(f"b{n}", queue="b", at=100) for n in range(8)]
    outcome = Outcome(node("n", 8), queue("a"), queue("b", weight=3), *a, *b)
    assert sum(outcome.evicted.values()) == 6
    assert {event["reason"] for event in outcome.evictions} == {"Reclaimed"}


@pytest.mark.parametrize(
    ("spec", "evicted"),
    [({}, {"a": 4}), ({"reclaimable": False}, {}), ({"guarantee": {"cpu": 1}}, {})],
)
def test_a_victims_queue_may_end_below_its_share_but_not_its_guarantee(spec, evicted):
    jobs = job("a", 4, queue="a"), job("b", 2, queue="b", at=100)
    assert Outcome(node("n"), queue("a", **spec), queue("b"), *jobs).evicted == evicted


def test_a_resource_that_a_share_does_not_list_does_not_block_reclaim():
    queues = queue("a", deserved={GPU: 1}), queue("b", deserved={GPU: 1})
    jobs = job("a1", gpu=1, queue="a"), job("a2", gpu=1, queue="a", at=1)
    outcome = Outcome(node("n", gpu=2), *queues, *jobs, job("b", cpu=3, gpu=1, queue="b", at=100))
    assert outcome.evicted == {"a2": 1}


def test_a_child_reclaims_from_its_sibling_when_their_parent_is_at_its_share():
    queues = queue("lab"), queue("a", parent="lab"), queue("b", parent="lab"), queue("c")
    jobs = job("a", 4, queue="a", minAvailable=1), job("c", 4, queue="c", minAvailable=1, at=1)
    outcome = Outcome(node("n", 8), *queues, *jobs, job("b", 2, queue="b", at=100))
    assert outcome.evicted == {"a": 2}


def test_a_job_may_need_both_reclaim_and_preemption():
    queues = queue("a", deserved={"cpu": 1}), queue("b", deserved={"cpu": 5})
    jobs = job("a", cpu=2, queue="a"), job("low", queue="b"), job("u", cpu=4, queue="b", **URGENT)
    assert Outcome(node("n"), *queues, *jobs).evicted == {"a": 1, "low": 1}


def test_a_job_that_could_never_fit_takes_no_share_from_others():
    queues = queue("a"), queue("b"), queue("c")
    jobs = job("a", 6, queue="a", minAvailable=1), job("huge", 99, queue="c")
    outcome = Outcome(node("n", 6), *queues, *jobs, job("b", 3, queue="b", at=100))
    assert outcome.starts["b"] == 130
