"""Small cases whose outcomes follow from the sharing rules alone."""

from typing import NamedTuple

import pytest

from tests.core.builders import (
    GPU,
    Outcome,
    job,
    manifest,
    node,
    nodes,
    pod,
    priority_class,
    queue,
    quota,
    task,
)


class Case(NamedTuple):
    items: list
    starts: dict
    """None for a job that never starts."""
    evicted: dict = {}  # noqa: RUF012
    running: dict = {}  # noqa: RUF012


def cpu(amount):
    return {"cpu": str(amount)}


def singles(prefix, count, **fields):
    return [job(f"{prefix}{n}", at=n, **fields) for n in range(count)]


def sized(**resources):
    return {"containers": [{"name": "main", "resources": resources}]}


def roles(*sizes):
    return [task(f"r{n}", replicas, cpu=each) for n, (replicas, each) in enumerate(sizes)]


def budget(app, **spec):
    spec["selector"] = {"matchLabels": {"app": app}}
    return manifest("policy/v1", "PodDisruptionBudget", app, "default", spec=spec)


TAINT = {"key": "gpu", "effect": "NoSchedule"}
TOLERANT = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}

CASES = {
    "a cousin within its share is not reclaimed from": Case(
        [
            node("n1", 8),
            *(queue(name, deserved=cpu(4)) for name in "ab"),
            queue("a1", parent="a", deserved=cpu(2)),
            queue("a2", parent="a", deserved=cpu(2)),
            queue("b1", parent="b", deserved=cpu(4)),
            job("borrower", cpu=2, queue="a1", at=0),
            job("borrower2", cpu=2, queue="a1", at=1),
            job("borrower3", cpu=2, queue="a1", at=2),
            job("modest", cpu=2, queue="a2", at=3),
            job("owner", cpu=2, queue="b1", at=10),
        ],
        {"owner": 40},
        {"borrower3": 1},
    ),
    "a child may borrow its sibling's share against outsiders": Case(
        [
            node("n1", 8),
            *(queue(name, deserved=cpu(4)) for name in "ab"),
            queue("a1", parent="a", deserved=cpu(1)),
            queue("a2", parent="a", deserved=cpu(3)),
            job("inside", cpu=4, queue="a1"),
            pod("stranger", "n1", 2),
            job("outside", cpu=4, queue="b", at=10),
        ],
        {"outside": None},
    ),
    "a child reclaims under its parent's cap with nodes to spare": Case(
        [
            node("n1", 16),
            queue("p", capability=cpu(4), deserved=cpu(4)),
            *(queue(name, parent="p", deserved=cpu(2)) for name in "ab"),
            *singles("a", 4, queue="a"),
            job("b", 2, queue="b", at=10),
        ],
        {"b": 40},
        {"a2": 1, "a3": 1},
    ),
    "a guarantee is kept for a latecomer": Case(
        [
            node("n1", 8),
            queue("a"),
            queue("b", guarantee=cpu(3)),
            job("greedy", 8, queue="a", minAvailable=1),
            job("late", 3, queue="b", at=50),
        ],
        {"greedy": 0, "late": 50},
        running={"greedy": 5},
    ),
    "preemption does not eat into another queue's guarantee": Case(
        [
            node("n1", 8),
            queue("a"),
            queue("b", guarantee=cpu(4)),
            job("low", cpu=4, queue="a"),
            job("high", cpu=6, queue="a", priority=9, at=10),
            job("fitting", cpu=3, queue="a", priority=5, at=20),
        ],
        {"high": None, "fitting": 50},
        {"low": 1},
    ),
    "gpus are reclaimed though the job also needs unlisted cpu": Case(
        [
            node("n1", 8, gpu=4),
            *(queue(name, deserved={GPU: "2"}) for name in "ab"),
            *singles("a", 4, cpu=2, gpu=1, queue="a"),
            job("b", cpu=4, gpu=1, queue="b", at=10),
        ],
        {"b": 40},
        {"a2": 1, "a3": 1},
    ),
    "a reclaim that could only half succeed evicts nobody": Case(
        [
            node("n1", 12),
            *(queue(name, deserved=cpu(4)) for name in "ac"),
            queue("b", deserved=cpu(4), reclaimable=False),
            *singles("a", 5, queue="a"),
            *singles("b", 7, queue="b"),
            job("c", 2, queue="c", at=10),
            job("small", queue="c", at=20),
        ],
        {"c": None, "small": 50},
        {"a4": 1},
    ),
    "reclaim takes from two lenders, each down to its share": Case(
        [
            node("n1", 12),
            *(queue(name, deserved=cpu(4)) for name in "abc"),
            *singles("a", 5, queue="a"),
            *singles("b", 7, queue="b"),
            job("c", 4, queue="c", at=10),
        ],
        {"c": 40},
        {"a4": 1, "b4": 1, "b5": 1, "b6": 1},
    ),
    "weights alone give a right to reclaim, and an elastic job takes its share": Case(
        [
            node("n1", 8),
            queue("a", weight=1),
            queue("b", weight=3),
            job("a", 8, queue="a", minAvailable=1),
            job("b", 6, queue="b", at=10),
        ],
        {"b": 40},
        {"a": 6},
        {"a": 2, "b": 6},
    ),
    "reclaim ignores the victim's higher priority": Case(
        [
            node("n1", 4),
            *(queue(name, deserved=cpu(2)) for name in "ab"),
            *singles("a", 2, cpu=2, queue="a", priority=100),
            job("b", cpu=2, queue="b", at=10),
        ],
        {"b": 40},
        {"a1": 1},
    ),
    "a queue with a share of zero gives everything back": Case(
        [
            node("n1", 4),
            queue("spot", deserved=cpu(0)),
            queue("b", deserved=cpu(4)),
            job("spot", 4, queue="spot"),
            job("b", queue="b", at=10),
        ],
        {"b": 40},
        {"spot": 4},
        {"spot": 0, "b": 1},
    ),
    "surplus comes from the role that has some": Case(
        [
            node("n1", 8),
            job(
                "low", tasks=[task("ps", 1, 1, cpu=4), task("worker", 4, 1, cpu=1)], minAvailable=2
            ),
            job("high", cpu=3, priority=9, at=10, runs=60),
        ],
        {"high": 40},
        {"low": 3},
        {"low": 5},
    ),
    "small surplus pods go before a large one that has done more work": Case(
        [
            node("n1", 12),
            job("low", tasks=[task("a", 2, 1, cpu=4), task("b", 4, 1, cpu=1)], minAvailable=2),
            job("high", cpu=3, priority=9, at=10),
        ],
        {"high": 40},
        {"low": 3},
    ),
    "surplus is spared when a whole job must go anyway": Case(
        [
            node("n1", 8),
            job("rigid", cpu=4),
            job("elastic", 4, minAvailable=3),
            job("high", cpu=4, priority=9, at=10),
        ],
        {"high": 40},
        {"rigid": 1},
    ),
    "an elastic preemptor evicts for all its pods at once": Case(
        [
            node("n1", 4),
            *singles("low", 4),
            job("high", 4, minAvailable=2, priority=9, at=10),
        ],
        {"high": 40},
        {"low0": 1, "low1": 1, "low2": 1, "low3": 1},
        {"high": 4},
    ),
    "a disruption budget turns the search to dearer victims": Case(
        [
            node("n1", 4),
            budget("db", maxUnavailable=0),
            job("db", tasks=[task(cpu=2, labels={"app": "db"})]),
            job("other", 2, priority=1),
            job("high", cpu=2, priority=9, at=10),
        ],
        {"high": 40},
        {"other": 2},
    ),
    "a job that may not preempt goes first, and shields nobody from one that may": Case(
        [
            node("n1", 4),
            priority_class("polite", 100, preemptionPolicy="Never"),
            job("low", cpu=4, runs=500),
            job("polite", cpu=4, priorityClassName="polite", at=10, runs=50),
            job("rude", cpu=4, priority=50, at=20, runs=100),
        ],
        {"rude": 50, "polite": 150},
        {"low": 1},
    ),
    "victims with different grace periods are all awaited": Case(
        [
            *nodes(2),
            job("quick", cpu=4, spec={"terminationGracePeriodSeconds": 5}),
            job("slow", cpu=4, spec={"terminationGracePeriodSeconds": 90}),
            job("high", 2, cpu=4, priority=9, at=10),
            job("sneak", at=20),
        ],
        {"high": 100, "sneak": None},
        {"quick": 1, "slow": 1},
    ),
    "room that is being freed goes to a higher job that arrives meanwhile": Case(
        [
            node("n1", 4),
            job("low", cpu=4),
            job("middle", cpu=4, priority=5, at=10, runs=100),
            job("top", cpu=4, priority=9, at=20, runs=100),
        ],
        {"top": 40, "middle": 140},
        {"low": 1},
    ),
    "victims on a tainted node are of no use": Case(
        [
            node("n1", 4, taints=[TAINT]),
            node("n2", 4),
            job("pair", 2, cpu=2, on="n2"),
            job("lone", cpu=4, spec=TOLERANT, at=5),
            job("high", cpu=4, priority=9, at=10),
        ],
        {"high": 40},
        {"pair": 2},
    ),
    "pod slots are freed like any resource": Case(
        [node("n1", 64, pods=3), *singles("low", 3), job("high", priority=9, at=10)],
        {"high": 40},
        {"low2": 1},
    ),
    "quotas on limits and on pod counts": Case(
        [
            node("n1", 64),
            quota({"limits.cpu": "8"}, "x"),
            quota({"pods": "3"}, "y"),
            *(
                job(name, namespace="x", runs=50, spec=sized(requests=cpu(1), limits=cpu(5)))
                for name in ("x1", "x2")
            ),
            *(job(name, 2, namespace="y", runs=70) for name in ("y1", "y2")),
            job("y3", 4, namespace="y"),
        ],
        {"x1": 0, "x2": 50, "y1": 0, "y2": 70, "y3": None},
    ),
    "nobody is evicted for a job that its quota would still stop": Case(
        [
            node("n1", 4),
            quota({"requests.cpu": "3"}, "x"),
            job("peer", cpu=2, namespace="x", priority=9),
            job("low", cpu=2),
            job("high", cpu=2, namespace="x", priority=9, at=10),
        ],
        {"high": None},
    ),
    "backfill may end exactly at the reserved start, but not a second later": Case(
        [
            node("n1", 4),
            job("first", cpu=2, runs=100, runLimit=100),
            job("gang", 4, at=10, runs=50, runLimit=50),
            job("over", at=20, runs=10, runLimit=81),
            job("exact", at=20, runs=80, runLimit=80),
        ],
        {"exact": 20, "gang": 100, "over": 150},
    ),
    "a reserved start moves up when a job ends early": Case(
        [
            node("n1", 4),
            job("first", cpu=2, runs=30, runLimit=100),
            job("gang", 4, at=10, runs=50, runLimit=50),
            job("late", at=30, runs=20, runLimit=20),
        ],
        {"gang": 30, "late": 80},
    ),
    "spare room beside a reservation is given out only once": Case(
        [
            node("n1", 8),
            job("first", cpu=4, runs=100, runLimit=100),
            job("gang", 6, at=10, runs=50),
            job("long1", cpu=2, at=20),
            job("long2", cpu=2, at=20),
        ],
        {"long1": 20, "gang": 100, "long2": 150},
    ),
    "pod-level requests and overhead count": Case(
        [
            node("n1", 4),
            job("whole", runs=50, spec={"resources": {"requests": cpu(3)}}),
            job("sandboxed", spec={"overhead": cpu("250m")}),
        ],
        {"whole": 0, "sandboxed": 50},
    ),
    "a launcher leaves the gpu node to its worker": Case(
        [
            node("n1", 4, gpu=1),
            node("n2", 8),
            job("gang", tasks=[task("launcher", cpu=3), task("worker", cpu=2, gpu=1)]),
        ],
        {"gang": 0},
    ),
    "a gang that fits only when sizes are mixed on each node": Case(
        [*nodes(2, 7), job("gang", tasks=roles((2, 3), (4, 2)))], {"gang": 0}
    ),
    "a gang that fits only when one role is split unevenly": Case(
        [node("n1", 9), node("n2", 8), node("n3", 7), job("gang", tasks=roles((4, 3), (6, 2)))],
        {"gang": 0},
    ),
    "a gang with spare pods that fits only when packed exactly": Case(
        [
            node("n1", 9),
            node("n2", 8),
            node("n3", 7),
            job("gang", tasks=[task("a", 5, 4, cpu=3), task("b", 7, 1, cpu=2)], minAvailable=10),
        ],
        {"gang": 0},
        running={"gang": 10},
    ),
    "a gang of four sizes that fills its nodes exactly": Case(
        [*nodes(3, 13), job("gang", tasks=roles((1, 7), (3, 5), (2, 4), (3, 3)))], {"gang": 0}
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]
    outcome = Outcome(*case.items, until=1000)
    assert {key: outcome.starts.get(key) for key in case.starts} == case.starts
    assert outcome.evicted == case.evicted
    assert case.running.items() <= outcome.running.items()
