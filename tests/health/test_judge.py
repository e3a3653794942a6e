"""Which nodes are set aside, for whom, and for how long."""

from random import Random

import pytest

from scheduler.compression import pack, unpack
from scheduler.health.evidence import Fared
from scheduler.health.judge import JudgeState, NodeJudge
from scheduler.health.silence import SilenceClock
from tests.health.builders import PERIOD, Work, World, barred, frame, run

SEEDS = range(8)


@pytest.fixture
def judge():
    return NodeJudge(JudgeState(), PERIOD)


def decide(judge, now=0.0, limit=2):
    return [(notice.node, notice.reason) for notice in judge.decide(now, limit)]


@pytest.mark.parametrize("tenants", [1, 8])
@pytest.mark.parametrize("seed", SEEDS)
def test_one_bad_node_in_eight_gets_few_pods_and_fails_no_job(seed, tenants):
    random = Random(seed)
    bad = f"n{random.randrange(8)}"
    world = World(random, slots=random.choice([1, 2, 4]), bad={bad}, seconds=random.choice([3, 50]))
    gap = random.choice([0, 0.2])
    jobs = [Work(f"j{n}", f"ns{n % tenants}", f"u{n % tenants}", at=n * gap) for n in range(80)]
    world.play(jobs)
    assert all(job.succeeded for job in jobs)
    assert world.pods[bad] <= 10
    set_aside = {each.node for each in world.set_aside}
    # Among several tenants, the jobs may run out before the proof holds without any one of them.
    assert set_aside == {bad} or (not set_aside and world.pods[bad] <= (4 if tenants > 1 else 0))


@pytest.mark.parametrize("seed", range(24))
def test_broken_and_flaky_jobs_set_no_node_aside(seed):
    random = Random(seed)
    world, retries = World(random, slots=random.choice([1, 4, 16])), random.choice([0, 1, 2])
    gap, tenants = random.choice([0, 2, 70]), random.choice([1, 5])
    jobs = [
        Work(f"j{n}", f"ns{n % tenants}", f"u{n % tenants}", retries, at=n * gap) for n in range(81)
    ]
    for job in random.choice([jobs[:27], jobs[::3], random.sample(jobs, 27)]):
        job.broken = True
    flaky = random.choice([0, 0, 0.1, 1])
    for job in jobs:
        job.flaky = flaky
    world.play(jobs)
    assert world.set_aside == []


def test_jobs_without_retries_prove_a_node_bad_in_time():
    world = World(Random(0), bad={"n0"}, seconds=60)
    world.play([Work(f"j{n}", retries=0) for n in range(200)])
    assert {each.node for each in world.set_aside} == {"n0"} and world.pods["n0"] <= 7


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_one_namespace_or_user_does_binds_no_other(judge, seed):
    random, nodes = Random(seed), ["n0", "n1", "n2", "good"]
    judge.observe(run("n0", "unlucky", namespace="other", user="bob"))
    judge.observe(run("good", "unlucky", Fared.SUCCEEDED, "other", "bob", retry=True))
    for step in range(40):
        vary = (lambda n: ("evil", f"u{n}")) if seed % 2 else (lambda n: (f"ns{n}", "eve"))
        tenants = [vary(random.randrange(4)) for _ in range(random.randrange(1, 5))]
        frame(judge, random.choice(nodes[:3]), f"s{step}-", tenants, time=step)
        judge.tidy(step, nodes)
        judge.decide(step, 2)
        assert barred(judge, "other/new", "bob") == set()
        assert len(barred(judge, f"{tenants[0][0]}/new", tenants[0][1], limit=2)) <= 2
    assert any(each.state == "SetAside" for each in judge.exclusions())


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_one_tenant_cannot_add_its_failures_to_the_flakes_of_others(judge, seed):
    random, nodes = Random(seed), [f"n{n}" for n in range(4)]
    for step in range(120):
        name, node, now = random.choice("abcd"), random.choice(nodes), step * 30.0
        if random.random() < 0.15:
            judge.observe(run(node, f"j{step}", Fared.FAILED, name, name, now))
            judge.observe(run("good", f"j{step}", Fared.SUCCEEDED, name, name, now, retry=True))
        else:
            judge.observe(run(node, f"j{step}", Fared.SUCCEEDED, name, name, now))
        frame(judge, "n0", f"e{step}-", [("evil", "eve")] * 2, time=now)
        judge.decide(now, 2)
        assert {e.namespace for e in judge.exclusions() if e.state == "SetAside"} <= {"evil"}


def test_one_tenant_cannot_keep_a_node_suspect_for_the_others(judge):
    for name in "ab":
        judge.observe(run("n0", "broken", namespace=name, user=name))
    for now in range(0, 3600, 30):
        judge.observe(run("n0", f"pinned{now}", namespace="evil", user="eve", time=now))
        judge.decide(now, 2)
        assert barred(judge, "other/new", "bob") == ({"n0"} if now < 60 else set())


def test_a_sweep_keeps_only_itself_off_a_node(judge):
    for index in range(50):
        judge.observe(run("n0", "sweep", unit=str(index)))
        judge.observe(run("good", "sweep", Fared.SUCCEEDED, unit=str(index)))
    assert decide(judge) == []
    assert (barred(judge, "ml/sweep"), barred(judge, "ml/new")) == ({"n0"}, set())


def test_three_tenants_set_a_node_aside_for_all_within_the_limit(judge):
    for number, name in enumerate("abc" * 5):
        judge.observe(run("good", f"earlier{number}", Fared.SUCCEEDED, name, name))
    for node in ("n0", "n1", "n2"):
        frame(judge, node, node, [(name, name) for name in "abc"])
    assert decide(judge) == [("n0", "NodeSetAside"), ("n1", "NodeSetAside")]
    assert barred(judge, "d/new", "d") == {"n0", "n1"}
    assert barred(judge, "d/new", "d", limit=1) == {"n0"}, "as when the cluster has shrunk"


def test_a_failed_trial_doubles_the_time_and_a_success_ends_it(judge):
    frame(judge, "n0")
    assert decide(judge) == [("n0", "NodeSetAside")]
    assert [each.state for each in judge.exclusions()] == ["SetAside"]
    judge = NodeJudge(JudgeState.model_validate_json(unpack(pack(judge.state))), PERIOD)
    assert (decide(judge, PERIOD - 1), barred(judge)) == ([], {"n0"})
    assert (decide(judge, PERIOD), barred(judge)) == ([("n0", "NodeOnTrial")], set())
    frame(judge, "n0", "again", time=PERIOD + 1)
    assert decide(judge, PERIOD + 1) == [("n0", "NodeSetAside")]
    assert decide(judge, 3 * PERIOD) == []
    assert decide(judge, 3 * PERIOD + 1) == [("n0", "NodeOnTrial")]
    judge.observe(run("n0", "fine", Fared.SUCCEEDED, time=3 * PERIOD + 2))
    assert (decide(judge, 3 * PERIOD + 2), judge.exclusions()) == ([("n0", "NodePutBack")], [])


def test_a_node_that_is_put_back_or_deleted_starts_afresh(judge):
    frame(judge, "n0", "a")
    frame(judge, "n1", "b")
    decide(judge)
    judge.put_back("n0")
    judge.tidy(1, ["n0", "good"])
    assert (decide(judge, 1), judge.exclusions()) == ([("n0", "NodePutBack")], [])
    assert judge.state == JudgeState()


def test_a_retry_that_runs_on_counts_once_it_has_outlasted_the_failure(judge):
    for job in "abc":
        judge.observe(run("n0", job, lasted=1000))
        judge.observe(run("good", f"{job}x", Fared.STEADY, lasted=600))
    for lasted, notices in ((1200, []), (2400, [("n0", "NodeSetAside")])):
        for job in "abc":
            judge.observe(run("good", job, Fared.STEADY, lasted=lasted, retry=True), repeated=True)
        assert decide(judge) == notices


def test_a_new_leader_counts_the_retries_that_succeeded_while_nobody_led(judge):
    for job in "abc":
        judge.observe(run("n0", job))
    successes = [run("good", job, Fared.SUCCEEDED, time=1, retry=job in "abc") for job in "abcdef"]
    assert decide(NodeJudge(judge.state, PERIOD, successes), 2) == [("n0", "NodeSetAside")]


def test_what_is_stored_stays_small(judge):
    for number in range(9000):
        judge.observe(run(f"n{number % 3000}", f"job-{number}", time=number))
    judge.tidy(9000, {f"n{number}" for number in range(3000)})
    assert len(pack(judge.state)) < 200_000


def test_silence_is_timed_only_between_looks_that_all_succeed():
    clock = SilenceClock(10)
    looks = [("a", 0), ("a", 9), (None, 10), (None, 99), ("a", 100), ("b", 109), ("b", 118)]
    assert not any(clock.look(line, time, time) for line, time in looks)
    assert not clock.look("b", 118.5, 130), "a slow answer is as old as its question"
    assert clock.look("b", 131, 131)


def test_a_log_that_has_lost_its_lines_is_not_a_silent_one():
    clock = SilenceClock(10)
    looks = [("mute", True), ("a", True), ("a", False), ("a", True), ("mute", True), ("a", False)]
    lost = [clock.is_lost(log, empty=empty) for log, empty in looks]
    assert lost == [False, False, False, True, False, False]
