"""Queues, quotas and orders: who goes first, and how much each may have."""

import pytest

from tests.core.builders import GPU, Outcome, job, namespaced_queue, node, queue, quota, task


def many(prefix, count, **fields):
    return [job(f"{prefix}{number}", **fields) for number in range(count)]


def running(outcome, prefix):
    return sum(pods for name, pods in outcome.running.items() if name.startswith(prefix))


def test_queues_share_by_weight():
    jobs = *many("a", 12, queue="a"), *many("b", 12, queue="b")
    outcome = Outcome(node("n", 12), queue("a", weight=3), queue("b"), *jobs)
    assert (running(outcome, "a"), running(outcome, "b"), outcome.evicted) == (9, 3, {})


def test_dominant_resources_are_equalised():
    jobs = *many("c", 12, cpu=4, queue="a"), *many("g", 8, gpu=1, queue="b")
    outcome = Outcome(node("n", 16, gpu=4), queue("a"), queue("b"), *jobs)
    assert (running(outcome, "c"), running(outcome, "g")) == (3, 4)


def test_a_parents_share_is_split_among_its_children():
    queues = queue("lab"), queue("a", parent="lab"), queue("b", parent="lab"), queue("c")
    jobs = [each for name in "abc" for each in many(name, 8, queue=name)]
    outcome = Outcome(node("n", 8), *queues, *jobs)
    assert [running(outcome, name) for name in "abc"] == [2, 2, 4]


def test_a_parents_capability_covers_its_children():
    queues = queue("lab", capability={"cpu": 3}), queue("a", parent="lab"), queue("b", parent="lab")
    jobs = job("a", 2, queue="a", runs=50), job("b", 2, queue="b")
    assert Outcome(node("n", 8), *queues, *jobs).starts == {"a": 0, "b": 50}


def test_elastic_jobs_of_two_queues_start_at_their_shares_and_grow_later():
    jobs = job("a", 8, queue="a", minAvailable=1, runs=50), job("b", 8, queue="b", minAvailable=1)
    outcome = Outcome(node("n", 8), queue("a"), queue("b"), *jobs)
    assert [len(outcome.nodes[name]) for name in "ab"] == [4, 4]
    assert outcome.running["b"] == 8 and not outcome.evicted


def test_an_unused_guarantee_is_not_lent():
    jobs = job("a", 8, queue="a", minAvailable=1), job("b", 3, queue="b", at=10)
    outcome = Outcome(node("n", 8), queue("a"), queue("b", guarantee={"cpu": 3}), *jobs)
    assert (outcome.running["a"], outcome.starts["b"], outcome.evicted) == (5, 10, {})


def test_a_childs_guarantee_is_kept_within_its_parents_capability():
    queues = queue("lab", capability={"cpu": 4}), queue("b", parent="lab", guarantee={"cpu": 3})
    elastic = job("a", 8, queue="a", minAvailable=1)
    assert Outcome(node("n", 16), *queues, queue("a", parent="lab"), elastic).running["a"] == 1


@pytest.mark.parametrize(
    "make", [queue, lambda name, **spec: namespaced_queue(name, "default", **spec)]
)
def test_queue_priority_orders_queues(make):
    jobs = job("a", 4, queue="a", runs=10), job("b", 4, queue="b", runs=10)
    assert Outcome(node("n"), make("a"), make("b", priority=5), *jobs).starts == {"b": 0, "a": 10}


@pytest.mark.parametrize(("policy", "first"), [("FIFO", "early"), ("Priority", "high")])
def test_a_namespaced_queues_policy(policy, first):
    jobs = job("early", 4, at=1, runs=10), job("high", 4, at=2, runs=10, priority=5)
    own = namespaced_queue("q", "default", queuePolicy=policy)
    outcome = Outcome(node("n"), own, job("busy", 4, runs=10, priority=9), *jobs)
    assert outcome.starts[first] == 10 and not outcome.evicted


@pytest.mark.parametrize(
    ("limit", "second_start"),
    [
        (quota({"pods": 3}), 50),
        (quota({f"requests.{GPU}": 3}), 50),
        (quota({"limits.cpu": 7}), 50),
        (quota({"cpu": 3}, "other"), 0),
        (quota({"cpu": 3}, scopes=["BestEffort"]), 0),
        (quota({"cpu": 3}, scopes=["NotTerminating"]), 50),
    ],
)
def test_resource_quotas_gate_whole_jobs(limit, second_start):
    role = task(replicas=2, gpu=1)
    role["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"] = 2
    jobs = job("a", tasks=[role], runs=50), job("b", tasks=[role])
    assert Outcome(node("n", gpu=8), limit, *jobs).starts["b"] == second_start


def test_fair_share_lets_groups_take_turns():
    fair = queue("default", {"muster.sh/fair-share": "group"})
    jobs = *many("a", 4, group="a", runs=100), *many("b", 2, group="b", runs=100, at=1)
    outcome = Outcome(node("n", 1), fair, *jobs)
    assert list(outcome.starts) == ["a0", "b0", "a1", "b1", "a2", "a3"]


def test_an_sla_lifts_a_job_but_evicts_nobody():
    urgent = [job(f"high{n}", 4, priority=5, runs=100) for n in range(4)]
    outcome = Outcome(node("n"), *urgent, job("low", 4, slaWaitingTime=150, runs=10))
    assert outcome.starts["low"] == 200 and not outcome.evicted


def test_the_responsive_order_favours_short_jobs_and_ages_long_ones():
    short = [job(f"s{n}", at=60 * n + 30, runs=60, runLimit=60) for n in range(30)]
    first = job("busy", runs=60), job("long", at=1, runs=600, runLimit=600)
    starts = Outcome(node("n", 1), *first, *short, default_order="responsive").starts
    assert (starts["s0"], starts["s4"], starts["long"], starts["s5"]) == (60, 300, 360, 960)


def test_a_queue_keeps_to_its_node_groups():
    groups = {"requiredDuringSchedulingIgnoredDuringExecution": ["fast"]}
    machines = node("a"), node("b", labels={"volcano.sh/nodegroup-name": "fast"})
    fenced = queue("q", affinity={"nodeGroupAffinity": groups})
    assert Outcome(*machines, fenced, job("j", queue="q")).nodes == {"j": ["b"]}


def test_elastic_jobs_that_grow_past_their_shares_do_not_stop_each_other_for_ever():
    cluster = node("g", gpu=2), node("n1"), node("n2"), queue("a"), queue("b")
    wide = job("wide", queue="a", runs=50, tasks=[task("x", 2, 1, cpu=3), task("y", cpu=3, gpu=1)])
    deep = job("deep", queue="b", runs=900, tasks=[task("x", 4, 1, cpu=2, gpu=1)])
    outcome = Outcome(*cluster, wide, deep, until=2000)
    assert not outcome.waiting
    assert len(outcome.evictions) <= 2
