"""Variations on the rules of sharing: usable room, real demand, pools, users and growth."""

import json

import pytest

from muster.models.reasons import OPERATOR, word
from scheduler.core import Place, Slot, gang_of, scheduling_view
from tests.core.builders import GPU, Core, Outcome, job, manifest, node, nodes, queue, task

TAINT = [{"key": "special", "effect": "NoSchedule"}]
TOLERANT = {"tolerations": [{"key": "special", "operator": "Exists"}]}
FIXED = {"preemption": {"preemptable": False}}


def cpu(amount):
    return {"cpu": amount}


def settings(**values):
    return {
        f"muster.sh/{key.replace('_', '-')}": value if isinstance(value, str) else json.dumps(value)
        for key, value in values.items()
    }


def pool(name, **limits):
    return {"name": name, "nodeSelector": {"host": name}, **limits}


def elastic(name, most, **fields):
    return job(name, most, minAvailable=1, **fields)


def by(user):
    return {"annotations": {"muster.sh/sim-user": user}}


def test_a_third_queue_on_nodes_of_its_own_takes_no_share_of_the_others():
    cluster = node("n", 8), node("special", 8, taints=TAINT), *map(queue, "abc")
    jobs = elastic("a", 8, queue="a"), job("c", 8, queue="c", spec=TOLERANT, at=1)
    outcome = Outcome(*cluster, *jobs, elastic("b", 8, queue="b", at=10))
    assert outcome.running == {"a": 4, "b": 4, "c": 8}


def test_idle_nodes_that_both_queues_use_for_other_jobs_enlarge_no_share_of_the_busy_ones():
    cluster = node("big", 64), node("rare", 8), *map(queue, "ab")
    others = job("a0", queue="a", on="big"), job("b0", queue="b", on="big")
    rivals = elastic("a", 8, queue="a", on="rare"), elastic("b", 8, queue="b", on="rare", at=10)
    outcome = Outcome(*cluster, *others, *rivals)
    assert (outcome.running["a"], outcome.running["b"]) == (4, 4)


@pytest.mark.parametrize(
    "blocked",
    [
        queue("c", capability=cpu(3)),
        queue("c", settings(max_running_jobs=1)),
        queue("c", settings(user_capability=cpu(2))),
    ],
)
def test_jobs_that_a_cap_blocks_take_no_share(blocked):
    waiting = [job(f"c{n}", cpu=2, queue="c") for n in range(3)]
    jobs = elastic("a", 10, queue="a", at=1), job("b", 5, queue="b", at=10)
    assert Outcome(node("n", 12), *map(queue, "ab"), blocked, *waiting, *jobs).starts["b"] == 40


def test_an_exclusive_job_takes_the_node_that_its_cap_pays_for():
    cluster = node("big", 16), node("small", 4), queue("a", capability=cpu(8))
    jobs = (job(name, queue="a", exclusive=True) for name in ("one", "two"))
    outcome = Outcome(*cluster, *jobs)
    assert outcome.nodes == {"one": ["small"]}
    assert (
        outcome.waiting["two"] == "It needs 16 cpu, and queue a has 4 left of its capability of 8."
    )


def test_exclusive_jobs_are_reclaimed_from_for_the_nodes_that_they_keep():
    hogs = [job(f"a{n}", queue="a", exclusive=True, at=n) for n in range(2)]
    outcome = Outcome(*nodes(2), *map(queue, "ab"), *hogs, job("b", 4, queue="b", at=10))
    assert outcome.evicted == {"a1": 1} and outcome.starts["b"] == 40


def test_an_exclusive_job_is_charged_its_node_even_if_that_comes_later():
    core = Core(queue("a"))
    core.add(job("j", queue="a", exclusive=True), members={Slot("main", 0): Place("n")})
    core.add(node("n", 8))
    assert core.queues()[0].allocated["cpu"] == "8"


def test_separate_jobs_split_idle_room_by_weight():
    queues = queue("a", deserved=cpu(2)), queue("b", weight=3, deserved=cpu(2))
    jobs = [job(f"{name}{n}", queue=name) for name in "ab" for n in range(12)]
    starts = Outcome(node("n", 12), *queues, *jobs).starts
    assert [sum(name[0] == each for name in starts) for each in "ab"] == [4, 8]


def test_a_child_beyond_its_own_share_reclaims_what_its_parent_deserves():
    family = queue("dept", deserved=cpu(4)), queue("x", parent="dept", deserved=cpu(1))
    jobs = elastic("z", 8, queue="z"), elastic("x", 8, queue="x", at=10)
    outcome = Outcome(node("n", 8), *family, queue("z", deserved=cpu(4)), *jobs)
    assert outcome.running == {"z": 4, "x": 4}


def test_a_sweep_gives_way_to_an_equal_as_its_elements_end():
    first = job("blocker", runs=50)
    sweep = job("sweep", 4, minAvailable=1, sweep={"count": 40}, runs=100)
    outcome = Outcome(node("n"), first, sweep, job("next", 3, at=10, runs=10))
    assert outcome.starts["next"] == 100 and not outcome.evicted


def test_an_elastic_job_leaves_an_equal_its_minimum_from_the_start():
    outcome = Outcome(node("n", 8), elastic("first", 8), job("second", 3))
    assert outcome.running == {"first": 5, "second": 3} and not outcome.evicted


def test_an_elastic_job_starts_on_the_first_room_that_its_victims_leave():
    graces = [job(f"low{n}", spec={"terminationGracePeriodSeconds": n}) for n in (5, 300)]
    outcome = Outcome(node("n", 2), *graces, elastic("high", 2, priority=9, at=10))
    starts = [e["time"] for e in outcome.result.events if e["job"] == "high"]
    assert starts == [15, 310] and len(outcome.evictions) == 2


def test_a_job_starts_and_grows_by_whole_partitions():
    halves = task(replicas=8) | {"topology": {"partition": {"size": 4}}}
    outcome = Outcome(
        node("n", 8), job("busy", 2, runs=50), job("j", tasks=[halves], minAvailable=2)
    )
    assert [len(e["pods"]) for e in outcome.result.events if e["job"] == "j"] == [4, 4]


def test_the_stored_view_of_a_job_keeps_its_leader_and_its_sweep():
    tasks = [task("launcher"), task("worker", 4)]
    mpi = job("j", tasks=tasks, minAvailable=1, plugins={"mpi": ["--master=launcher"]})
    for spec in (mpi, job("s", 2, sweep={"count": 9})):
        assert gang_of(scheduling_view(scheduling_view(spec))) == gang_of(spec)
    assert [each.leaders for each in gang_of(mpi).tasks] == [1, 0]


def test_a_budget_can_select_one_index():
    spec = {"selector": {"matchLabels": {"muster.sh/index": "3"}}, "maxUnavailable": 0}
    budget = manifest("policy/v1", "PodDisruptionBudget", "last", spec=spec)
    outcome = Outcome(node("n"), budget, elastic("low", 4), job("urgent", priority=9, at=10))
    assert list(outcome.evictions[0]["pods"]) == ["low-main-2"]


def test_a_first_queue_does_not_borrow_what_many_small_jobs_would_take_back():
    queues = queue("a", priority=9, deserved=cpu(2)), queue("b", deserved=cpu(6))
    small = [job(f"b{n}", queue="b", at=1) for n in range(6)]
    jobs = job("busy", 8, queue="b", runs=100, **FIXED), job("a", 4, queue="a", at=1)
    outcome = Outcome(node("n", 8), *queues, *jobs, *small)
    assert not outcome.evicted and outcome.waiting.keys() == {"a"}
    assert "would need a share of 4" in outcome.waiting["a"]


def test_a_job_is_told_who_would_take_its_room_back():
    core = Core(node("n", 8), queue("a", deserved=cpu(2)), queue("b", deserved=cpu(6)))
    core.add(job("a", 6, queue="a", slaWaitingTime=1), job("b", 6, queue="b"))
    why = core.why("a", 10)
    assert why.reason == "WouldBeReclaimed"
    assert "default/b" in (text := word(why.message, OPERATOR)) and "a share of 2" in text


def test_a_gang_beyond_its_share_drains_nothing_from_a_queue_within_its_own():
    stream = [job(f"b{at}", queue="b", at=at, runs=70, runLimit=70) for at in range(0, 900, 20)]
    queues = queue("a", deserved=cpu(4)), queue("b", deserved=cpu(4))
    outcome = Outcome(node("n", 8), *queues, *stream, job("gang", 8, queue="a", at=5), until=880)
    assert all(outcome.starts[each.name] == int(each.name[1:]) for each in stream)
    assert not outcome.evicted and "would need a share of 8" in outcome.waiting["gang"]


def test_a_gang_within_its_share_is_not_starved_by_a_first_queue_that_cannot_be_evicted():
    queues = queue("a", deserved=cpu(4)), queue("b", priority=9, deserved=cpu(0))
    stream = [job(f"b{at}", queue="b", at=at, runs=90, **FIXED) for at in range(0, 2000, 20)]
    assert (
        Outcome(node("n"), *queues, *stream, job("gang", 4, queue="a", at=5)).starts["gang"] < 700
    )


def test_a_gang_is_split_between_a_capped_pool_and_other_nodes():
    capped = queue("a", settings(pools=[pool("n1", capability=cpu(1))]))
    outcome = Outcome(*nodes(2), capped, job("j", 5, queue="a"), job("more", queue="a"))
    assert outcome.nodes["j"] == ["n1"] + ["n2"] * 4
    assert outcome.waiting["more"].endswith("0 left of its capability of 1 in pool n1.")


def test_the_share_of_a_pool_counts_for_queues_that_have_only_weights():
    queues = (
        queue(q, settings(pools=[pool("n1", deserved=cpu(n))])) for q, n in [("a", 1), ("b", 3)]
    )
    jobs = elastic("a", 4, queue="a", on="n1"), elastic("b", 4, queue="b", on="n1", at=10)
    outcome = Outcome(*nodes(2), *queues, *jobs)
    assert outcome.running == {"a": 1, "b": 3}


def test_nobody_is_evicted_for_a_place_among_the_running_jobs():
    jobs = job("low", 4, runs=100), job("high", priority=9, at=10)
    outcome = Outcome(node("n"), queue("default", settings(max_running_jobs=1)), *jobs, until=50)
    assert not outcome.evicted
    assert outcome.waiting["high"].startswith("There may be 1 job running at once in queue default")


def test_only_protected_jobs_count_against_a_ban_on_their_borrowing():
    careful = queue("a", settings(borrowing="preemptable"), deserved=cpu(2))
    later = {"preemption": {"protectLast": 10}, "runLimit": 9000}
    jobs = job("loose", 2, queue="a"), job("fixed", 2, queue="a", **FIXED)
    outcome = Outcome(node("n", 8), careful, *jobs, job("later", queue="a", **later))
    assert outcome.waiting.keys() == {"later"} and "share of 2" in outcome.waiting["later"]


def test_past_use_tilts_the_split_of_idle_room():
    queues = queue("root", settings(fair_share="queue")), *(queue(q, deserved=cpu(1)) for q in "ab")
    jobs = job("first", 12, queue="a", runs=100), *(elastic(q, 12, queue=q, at=100) for q in "ab")
    assert Outcome(node("n", 12), *queues, *jobs).running == {"first": 0, "a": 3, "b": 9}


def test_queues_report_their_pools_and_users():
    pools = [pool("n1", deserved={GPU: 1}, capability=cpu(3))]
    core = Core(node("n1", gpu=2), queue("a", settings(pools=pools, user_max_running_jobs=1)))
    core.add(job("one", gpu=1, queue="a", **by("ann")), job("two", queue="a", **by("ann")))
    core.grants()
    report = core.queues()[0]
    (its_pool,), (ann,) = report.pools, report.users
    assert (its_pool.nodes, its_pool.deserved, its_pool.allocated[GPU]) == (1, {GPU: "1"}, "1")
    assert (ann.name, ann.running_jobs, ann.waiting_jobs, ann.allocated["cpu"]) == (
        "ann",
        1,
        1,
        "1",
    )
    assert "for user ann" in word(core.why("two").message, OPERATOR)


@pytest.mark.parametrize(
    "bad",
    [
        {"pools": "h100"},
        {"pools": [{"name": "a"}]},
        {"pools": [pool("a"), pool("a")]},
        {"pools": [pool("a", quota={})]},
        {"pools": [pool("a", deserved={"cpu": "lots"})]},
        {"max_running_jobs": "-1"},
        {"user_max_running_jobs": "1.5"},
        {"user_capability": [4]},
        {"user_capability": {"CPU": 4}},
        {"borrowing": "never"},
    ],
)
def test_a_cap_that_cannot_be_read_is_named_and_starts_nothing_until_it_is_mended(bad):
    core = Core(node("n"), queue("dept", settings(**bad)), queue("x", parent="dept"))
    core.add(job("j", queue="x"), job("other"))
    assert core.grants() == {"other": ["n"]}
    (warning,) = (each for report in core.queues() for each in report.warnings or ())
    assert warning.startswith(f"{next(iter(settings(**bad)))}: ")
    why = core.why("j")
    assert why.reason == "QueueMisconfigured" and warning in why.message
    core.add(queue("dept"))
    assert core.grants() == {"j": ["n"]}


def test_nodes_too_small_for_every_pod_enlarge_no_share():
    hogs = [job(f"a{n}", cpu=2, queue="a") for n in range(4)]
    late = job("b", 2, cpu=2, queue="b", at=10)
    outcome = Outcome(node("big", 8), *nodes(8, cpu=1), *map(queue, "ab"), *hogs, late)
    assert outcome.starts["b"] == 40 and len(outcome.evicted) == 2


@pytest.mark.parametrize("cap", [{GPU: 1}, cpu(3)])
def test_jobs_that_a_parents_cap_blocks_take_no_share(cap):
    queues = queue("dept", capability=cap), queue("x", parent="dept"), *map(queue, "ab")
    blocked = [job(f"x{n}", cpu=2, gpu=1, queue="x") for n in range(4)]
    jobs = elastic("a", 12, queue="a", at=1), job("b", 5, queue="b", at=10)
    assert Outcome(node("n", 12, gpu=8), *queues, *blocked, *jobs).starts["b"] == 40


def with_gpu(name, memory):
    obj = node(name, 32)
    obj["metadata"]["annotations"] = {"muster.sh/gpus": json.dumps([{"memory": memory}])}
    return obj


@pytest.mark.parametrize(("cap", "memory", "fit"), [("1", "10Gi", 8), ("0.5", "40Gi", 1)])
def test_gpu_memory_counts_against_a_cap_as_a_part_of_the_gpu_that_it_gets(cap, memory, fit):
    pod = task()
    pod["template"]["metadata"]["annotations"] = {"muster.sh/gpu-memory": memory}
    cluster = with_gpu("large", "80Gi"), with_gpu("small", "40Gi")
    if fit > 1:
        pod["template"]["spec"]["nodeSelector"] = {"host": "large"}
    jobs = [job(f"j{n}", tasks=[pod]) for n in range(9)]
    outcome = Outcome(*cluster, queue("default", capability={GPU: cap}), *jobs)
    assert list(outcome.nodes.values()) == [["large"]] * fit


@pytest.mark.parametrize(("own", "other"), [("n1", "n2"), ("n2", "n1")])
def test_a_job_takes_the_pool_in_which_it_need_not_borrow(own, other):
    pools = [pool(own, deserved=cpu(2)), pool(other, deserved=cpu(0))]
    outcome = Outcome(*nodes(2), queue("default", settings(pools=pools)), job("j", 2), job("k", 3))
    assert outcome.nodes["j"] == [own, own] and "k" in outcome.starts


def test_a_protected_job_borrows_from_no_pool():
    careful = settings(borrowing="preemptable", pools=[pool("n1", deserved=cpu(2))])
    jobs = job("fixed", 3, on="n1", **FIXED), job("loose", 3, on="n1", at=1)
    outcome = Outcome(*nodes(2), queue("default", careful, deserved=cpu(8)), *jobs)
    assert outcome.waiting.keys() == {"fixed"}
    assert outcome.waiting["fixed"].endswith("share of 2 of queue default in pool n1.")


def budget():
    spec = {"selector": {"matchLabels": {"muster.sh/job": "kept"}}, "maxUnavailable": 1}
    return manifest("policy/v1", "PodDisruptionBudget", "keep", spec=spec)


def test_a_disruption_budget_counts_as_protection_where_only_the_preemptable_borrow():
    careful = queue("default", settings(borrowing="preemptable"), deserved=cpu(2))
    core = Core(node("n"), careful, job("kept", 4))
    assert core.why("kept").reason == "Schedulable"
    core.add(budget())
    assert not core.grants() and core.why("kept").reason == "MayNotBorrow"


def test_a_job_is_told_that_a_disruption_budget_is_in_its_way():
    outcome = Outcome(node("n"), budget(), job("kept", 4), job("high", priority=9, at=10))
    assert "Disruption budgets guard 1 of 1 lower-priority jobs." in outcome.waiting["high"]


def test_fair_share_by_user_on_a_parent_covers_its_children():
    queues = queue("dept", settings(fair_share="user")), *(queue(q, parent="dept") for q in "xy")
    first = job("first", 4, queue="y", runs=100, **FIXED, **by("ann"))
    jobs = (job(u, 4, queue="x", at=at, **by(u)) for at, u in enumerate(("ann", "bob"), 1))
    assert Outcome(node("n"), *queues, first, *jobs).starts == {"first": 0, "bob": 100}


def test_two_equal_jobs_do_not_both_wait_for_the_room_that_one_limit_frees():
    ending = job("ending", 4, priority=9, runLimit=20, spec={"terminationGracePeriodSeconds": 5})
    urgent = (job(name, 4, priority=9, at=10) for name in ("one", "two"))
    outcome = Outcome(*nodes(2), ending, job("low", 4), *urgent)
    assert sorted([outcome.starts["one"], outcome.starts["two"]]) == [20, 40]
    assert outcome.evicted == {"low": 4}
