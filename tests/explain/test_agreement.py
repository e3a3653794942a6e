"""On random clusters, the answers agree with what the simulator's own core then does."""

import os
import random
from contextlib import contextmanager
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from muster.models.advice import Verdict
from scheduler.core import Scheduler, gang_of
from scheduler.core.whatif.dry_run import dry_run
from scheduler.core.whatif.forecast import forecast
from scheduler.core.whatif.shadow import ShadowScheduler
from tests.core.builders import Outcome, job, node, queue, quota, reservation, task

seeded = settings(
    max_examples=int(os.environ.get("MUSTER_TEST_EXAMPLES", "40")),
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # A smaller seed is no simpler.
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
seeds = st.integers(0, 2**32)
ASKED_AT = 305
SHADOW = ShadowScheduler()
"""One for all examples, as in the service, so that whatever a question leaves behind shows."""


def some_cluster(rng):
    objects = [
        node(f"n{n}", rng.choice([2, 4, 8]), gpu=rng.choice([0, 0, 2]))
        for n in range(rng.randint(1, 5))
    ]
    for name in "ab":
        spec = {"weight": rng.randint(1, 3)}
        if rng.random() < 0.25:
            spec["capability"] = {"cpu": str(rng.randint(3, 12))}
        if rng.random() < 0.15:
            spec["guarantee"] = {"cpu": "2"}
        marks = {"muster.sh/fair-share": "namespace"} if rng.random() < 0.3 else None
        objects.append(queue(name, marks, **spec))
    if rng.random() < 0.3:
        objects.append(quota({"cpu": str(rng.randint(3, 12))}, "capped"))
    if rng.random() < 0.15:
        objects.append(reservation("window", nodes=["n0"], start=400, end=700))
    return objects


def some_job(rng, name, at, limited):
    tasks = []
    for role in "xy"[: rng.choice([1, 1, 1, 2])]:
        replicas = rng.randint(1, 5)
        minimum = rng.choice([replicas, replicas, rng.randint(1, replicas)])
        gpu, grace = rng.choice([0, 0, 0, 0, 1]), rng.choice([5, 30])
        cpu = rng.choice([1, 1, 2, 3])
        tasks.append(
            task(role, replicas, minimum, cpu=cpu, gpu=gpu, terminationGracePeriodSeconds=grace)
        )
    runs = rng.choice([50, 200, 450, 900])
    return job(
        name,
        at=at,
        runs=runs,
        runLimit=runs if limited or rng.random() < 0.6 else None,
        tasks=tasks,
        queue=rng.choice("ab"),
        namespace=rng.choice(["default", "capped"]),
        priority=rng.choice([0, 0, 5, 10]),
    )


def some_world(rng, limited):
    count = rng.randint(0, 12)
    jobs = [some_job(rng, f"j{n}", rng.randrange(0, 310, 10), limited) for n in range(count)]
    return [*some_cluster(rng), *jobs], some_job(rng, "new", ASKED_AT, limited)


@contextmanager
def watching():
    """Yields a list that receives the simulator's core."""
    cores = []

    def make(config):
        cores.append(Scheduler(config))
        return cores[-1]

    with patch("scheduler.simulator.engine.Scheduler", make):
        yield cores


def snapshot_of(items):
    with watching() as cores:
        Outcome(*items, until=ASKED_AT)
    return cores[0].snapshot(ASKED_AT)


def pods_at_once(outcome, kind, **where):
    events = [e for e in outcome.result.events if (e["time"], e["event"]) == (ASKED_AT, kind)]
    return [e for e in events if where.items() <= e.items()]


@seeded
@given(seeds)
def test_a_dry_run_agrees_with_the_submit_that_follows(seed):
    rng = random.Random(seed)
    items, new = some_world(rng, limited=False)
    advice = dry_run(SHADOW, snapshot_of(items), gang_of(new))
    outcome = Outcome(*items, new, until=20_000)

    assert advice.schedulable == (outcome.starts.get("new") == ASKED_AT)
    started = [n for e in pods_at_once(outcome, "start", job="new") for n in e["pods"].values()]
    if advice.schedulable:
        assert sorted(started) == sorted(p.node for p in advice.placement for _ in range(p.pods))
        assert set(started) <= set(advice.nodes)
    evicted = pods_at_once(outcome, "preempt", **{"for": "new"})
    assert [(e["job"], len(e["pods"])) for e in evicted] == [
        (victim.job.partition("/")[2], victim.pods) for victim in advice.preempts
    ]
    # Every job here ends, so one that waits for good could never have fitted.
    assert (advice.verdict is Verdict.NEVER_FITS) == ("new" not in outcome.starts)


@seeded
@given(seeds)
def test_the_largest_size_starts_at_once_and_one_more_pod_does_not(seed):
    rng = random.Random(seed)
    items, _ = some_world(rng, limited=False)
    cpu, name = rng.choice([1, 2]), rng.choice("ab")

    def sized(replicas):
        terms = {"mayPreempt": False}
        return job("new", replicas, cpu, at=ASKED_AT, queue=name, runLimit=60, preemption=terms)

    def starts(replicas):
        return "new" in Outcome(*items, sized(replicas), until=ASKED_AT).starts

    largest = dry_run(SHADOW, snapshot_of(items), gang_of(sized(50))).largest_size
    assert largest == 0 or starts(largest)
    assert not starts(largest + 1)


@seeded
@given(seeds)
def test_with_exact_limits_and_no_arrivals_the_estimated_start_is_the_real_one(seed):
    rng = random.Random(seed)
    items, new = some_world(rng, limited=True)
    snapshot = snapshot_of(items)

    def next_starts(*more):
        events = reversed(Outcome(*items, *more, until=10**6).result.events)
        return {
            e["job"]: e["time"] for e in events if e["event"] == "start" and e["time"] >= ASKED_AT
        }

    found, real = forecast(SHADOW, snapshot), next_starts()
    for key, (gang, standing) in snapshot.jobs.items():
        if not standing.members:
            assert found.starts.get(key) == real.get(gang.name), key
    found = forecast(SHADOW, snapshot, gang_of(new))
    assert found.starts.get(new.key) == next_starts(new).get("new")
