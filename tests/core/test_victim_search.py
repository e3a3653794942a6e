"""On small clusters, trying every set of victims finds none better than Muster's, or missed."""

import os
import random
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, combinations_with_replacement, permutations

import pytest

from scheduler.core import Hold, Place, Slot
from tests.core.builders import GPU, Core, job, manifest, node, queue, task

NOW = 100
RESOURCES = ("cpu", GPU)
PARENTS = {"x": "dept", "y": "dept", "dept": None, "z": None}


@dataclass
class Running:
    name: str
    queue: str
    priority: int
    size: dict
    nodes: list
    minimum: int
    started: int
    grace: int
    guarded: bool


class Puzzle:
    """Up to seven pods run, and one gang of queue x waits. It does all its own arithmetic."""

    def __init__(self, dice):
        sizes = [{"cpu": dice.choice([3, 4, 6]), GPU: dice.choice([0, 2])} for _ in range(3)]
        self.nodes = {f"n{n}": size for n, size in enumerate(sizes[: dice.randint(1, 3)])}
        listed = dice.choice([["cpu"], ["cpu"], RESOURCES])
        self.shares = {
            q: {r: dice.randint(1, 6 if r == "cpu" else 3) for r in listed} for q in PARENTS
        }
        self.cap = dice.choice([None, None, dice.randint(6, 10)])
        self.may_lose = dice.randint(0, 2)
        self.pod, self.pods = self._size(dice), dice.randint(1, 2)
        self.running = []
        for number in range(20):
            size, pods = self._size(dice), dice.choice([1, 1, 2, 3])
            each = Running(
                f"j{number}",
                dice.choice("xyyzz"),
                dice.choice([0, 3, 5, 9]),
                size,
                dice.choices(list(self.nodes), k=pods),
                dice.choice([pods, 1]),
                dice.choice([0, 50, 90]),
                dice.choice([5, 30]),
                dice.random() < 0.2,
            )
            self.running.append(each)
            if len(self.pods_of(self.running)) > 7 or self.lacking((), ()):
                self.running.pop()

    def _size(self, dice):
        return {"cpu": dice.choice([1, 2, 2, 3]), GPU: dice.choice([0, 0, 1])}

    def pods_of(self, jobs):
        return [(each.name, n) for each in jobs for n in range(len(each.nodes))]

    def _staying(self, gone):
        pods = ((each, n, at) for each in self.running for n, at in enumerate(each.nodes))
        return [(each, at) for each, n, at in pods if (each.name, n) not in gone]

    def use(self, name, resource, gone):
        inside = (e for e, _ in self._staying(gone) if name in (e.queue, PARENTS[e.queue]))
        return sum(each.size[resource] for each in inside)

    def lacking(self, places, gone):
        """The resources that are overcommitted if the gang goes there and these pods have gone."""
        staying = self._staying(gone)
        short = {
            r
            for r in RESOURCES
            for name, size in self.nodes.items()
            if sum(e.size[r] for e, at in staying if at == name) + places.count(name) * self.pod[r]
            > size[r]
        }
        use = self.use("dept", "cpu", gone) + len(places) * self.pod["cpu"]
        return short | {"cpu"} if self.cap and use > self.cap else short

    def is_above(self, name, resource, gone):
        share = self.shares[name].get(resource)
        if name == "dept" and resource == "cpu" and self.cap:
            share = min(share, self.cap)
        return share is not None and self.use(name, resource, gone) > share

    def victims(self, gone):
        """Single surplus pods and whole jobs, or None if the rules forbid taking these pods."""
        found = []
        for each in self.running:
            own = [pod for pod in gone if pod[0] == each.name]
            whole = len(own) == len(each.nodes)
            if own and not whole and len(each.nodes) - len(own) < each.minimum:
                return None
            if own and each.queue == "x" and each.priority >= 5 + (not whole):
                return None
            found += [(each, own, True)] if whole else [(each, [pod], False) for pod in own]
        guarded = sum(len(pods) for each, pods, _ in found if each.guarded)
        return found if guarded <= self.may_lose else None

    def is_just(self, victims, places, gone):
        contested = self.lacking(places, ())
        for name, level in (("y", "x"), ("z", "dept")):
            own = [victim for victim in victims if victim[0].queue == name]
            for r in contested & self.shares[level].keys() if own else ():
                share = self.shares[level][r]
                share = min(share, self.cap or share) if (level, r) == ("dept", "cpu") else share
                if self.use(level, r, gone) + self.pods * self.pod[r] > share:
                    return False
            if not any(self._in_turn(name, order, contested) for order in permutations(own)):
                return False
        return True

    def _in_turn(self, name, order, contested):
        """The queue is above its share before each; an elastic job is first cut to its minimum."""
        gone = []
        for each, pods, whole in order:
            before = gone + pods[each.minimum :] if whole else gone
            if not any(each.size[r] and self.is_above(name, r, before) for r in contested):
                return False
            gone += pods
        return True

    def works(self, gone):
        victims = self.victims(gone)
        return victims is not None and any(
            not self.lacking(places, gone) and self.is_just(victims, places, gone)
            for places in combinations_with_replacement(self.nodes, self.pods)
        )

    def cost(self, gone):
        """Rule by rule, but for how far above its share each queue is."""
        victims = self.victims(gone)
        totals = {r: sum(size[r] for size in self.nodes.values()) for r in RESOURCES}
        lost = sum(
            max(Fraction(e.size[r] * len(pods), totals[r] or 1) for r in RESOURCES)
            * (NOW - e.started)
            for e, pods, _ in victims
        )
        worst = max((e.queue == "x", whole, e.priority) for e, _, whole in victims)
        return worst, lost, max(e.grace for e, _, _ in victims), len(gone)

    def musters_choice(self):
        core = Core(*(node(name, size["cpu"], size[GPU]) for name, size in self.nodes.items()))
        for name, parent in PARENTS.items():
            cap = {"capability": {"cpu": self.cap}} if self.cap and name == "dept" else {}
            core.add(queue(name, parent=parent, deserved=self.shares[name], **cap))
        spec = {"selector": {"matchLabels": {"guarded": "True"}}, "maxUnavailable": self.may_lose}
        core.add(manifest("policy/v1", "PodDisruptionBudget", "budget", spec=spec))
        for each in self.running:
            pods = task(
                replicas=len(each.nodes),
                minimum=each.minimum,
                cpu=each.size["cpu"],
                gpu=each.size[GPU],
                labels={"guarded": str(each.guarded)},
                terminationGracePeriodSeconds=each.grace,
            )
            core.add(
                job(each.name, tasks=[pods], queue=each.queue, priority=each.priority),
                members={Slot("main", n): Place(at) for n, at in enumerate(each.nodes)},
                started_at=each.started,
            )
        size = self.pod["cpu"], self.pod[GPU]
        core.add(job("gang", self.pods, *size, queue="x", priority=5, at=NOW))
        holds = [each for each in core.schedule(NOW).decisions if isinstance(each, Hold)]
        evictions = [eviction for hold in holds for eviction in hold.evictions]
        return [(e.job.partition("/")[2], slot.number) for e in evictions for slot in e.slots]


@pytest.mark.parametrize("first", [0, 100_000])
def test_no_set_of_victims_is_missed_and_none_is_better(first):
    outcomes = Counter()
    for seed in range(first, first + 3 * int(os.environ.get("MUSTER_TEST_EXAMPLES", "80"))):
        puzzle = Puzzle(random.Random(seed))
        if puzzle.works(()):
            continue
        pods = puzzle.pods_of(puzzle.running)
        subsets = (some for size in range(len(pods)) for some in combinations(pods, size + 1))
        possible = [some for some in subsets if puzzle.works(some)]
        chosen = puzzle.musters_choice()
        assert bool(chosen) == bool(possible), f"seed {seed}: {chosen} of {possible}"
        outcomes[bool(chosen)] += 1
        if not chosen:
            continue
        assert puzzle.works(chosen), f"seed {seed}: {chosen} breaks a rule"
        assert not any(set(some) < set(chosen) for some in possible), f"seed {seed}: spare victim"
        costs = [puzzle.cost(some) for some in possible]
        assert puzzle.cost(chosen)[0][:2] == min(costs)[0][:2], f"seed {seed}: {chosen}"
        lenders = {each.queue for some in possible for each, _, _ in puzzle.victims(some)}
        if len(lenders - {"x"}) < 2:
            assert puzzle.cost(chosen) == min(costs), f"seed {seed}: {chosen} is not the best"
    assert min(outcomes[True], outcomes[False]) > 20
