"""The simulator's node pools."""

import random

import pytest

from muster.errors import InvalidJob
from tests.core.builders import Outcome, job, node, queue, task


def pool(name="pool", most=8, boot="2m", idle="10m", **fields):
    template = node(name, **fields)
    values = {"pool-max": most, "boot": boot, "idle": idle}
    template["metadata"]["annotations"] = {f"muster.sh/sim-{k}": str(v) for k, v in values.items()}
    return template


def test_a_gang_waits_for_the_boot_and_node_hours_count_boot_work_and_idling():
    outcome = Outcome(pool(), job("a", 8, cpu=4, runs=2880), until=None)
    summary = outcome.result.summary
    assert outcome.starts == {"a": 120} and len(set(outcome.nodes["a"])) == 8
    assert (summary.node_hours, summary.node_hours_by_pool) == (8, {"pool": 8})
    assert summary.utilisation == {"cpu": 1}


def test_fixed_nodes_count_from_the_first_submission_to_the_end():
    summary = Outcome(node("n1"), node("n2"), job("a", runs=1800), until=None).result.summary
    assert (summary.node_hours, summary.node_hours_by_pool) == (1, None)


def test_only_what_is_lacking_is_added_and_from_a_pool_that_suits():
    tasks = [task("head", 1, cpu=4), task("worker", 3, cpu=1, gpu=1)]
    pools = pool("cpu"), pool("gpu", cpu=2, gpu=2)
    outcome = Outcome(node("fixed"), *pools, job("a", tasks=tasks))
    assert outcome.nodes["a"][0] == "fixed"
    assert [each.pool for each in outcome.result.added_nodes] == ["gpu", "gpu"]


def test_small_jobs_share_nodes_and_a_warm_node_is_used_again():
    small = [job(f"a{n}", runs=100) for n in range(8)]
    outcome = Outcome(pool(), *small, job("warm", at=400, runs=1), job("cold", at=2000, runs=1))
    assert set(outcome.starts.values()) == {120, 400, 2120}
    assert len(outcome.result.added_nodes) == 3


def test_a_job_that_depends_on_another_asks_only_when_that_has_ended():
    jobs = job("a", cpu=4, runs=100), job("b", 2, cpu=4, runs=1, dependsOn="done(a)")
    outcome = Outcome(pool(), *jobs)
    assert outcome.starts == {"a": 120, "b": 340}


def test_a_gang_that_no_pool_can_serve_costs_nothing_and_the_run_ends():
    outcome = Outcome(pool(most=4), job("a", 8, cpu=4), until=None)
    assert outcome.result.added_nodes == [] and "no pool has enough" in outcome.waiting["a"]
    assert "asks again in 30m." in outcome.waiting["a"]


def test_a_sweep_fills_a_pool_that_is_too_small_for_it():
    slots = task("main", 16, minimum=0, cpu=4)
    sweep = job("a", tasks=[slots], minAvailable=1, runs=600, sweep={"count": 64})
    outcome = Outcome(pool(most=5), sweep, until=None)
    assert outcome.result.summary.finished == 1 and len(outcome.result.added_nodes) == 5


@pytest.mark.parametrize("seed", range(8))
def test_every_job_runs_within_the_caps_and_every_node_goes_again(seed):
    pick = random.Random(seed)
    jobs = [
        job(
            f"j{n}",
            pick.choice([1, 1, 2, 4]),
            cpu=pick.choice([1, 4]),
            at=pick.randrange(3000),
            runs=pick.randrange(30, 900),
            queue=pick.choice("ab"),
            priority=pick.choice([0, 0, 5]),
        )
        for n in range(30)
    ]
    queues = queue("a", capability={"cpu": "16"}), queue("b")
    pools = pool("fast", most=3, boot=30), pool("slow", most=4, boot=400, cpu=8)
    result = Outcome(*queues, *pools, *jobs, until=None).result
    assert result.summary.finished == 30
    assert all(each.removed_at - each.idle_since >= 600 - 1e-6 for each in result.added_nodes)
    used = 0
    for _, cpu in sorted((t, a["cpu"]) for run in result.by_queue["a"] for t, _, a in run.use):
        assert (used := used + cpu) <= 16_000


@pytest.mark.parametrize(("field", "value"), [("most", "many"), ("boot", "soon")])
def test_a_bad_pool_is_refused_by_name(field, value):
    with pytest.raises(InvalidJob, match=r"Node pool: annotations\[muster.sh/sim-"):
        Outcome(pool(**{field: value}), job("a"))
