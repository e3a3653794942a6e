"""What turns and explanations share to save time is what each would work out alone."""

import gc
import math
import random
import weakref

from scheduler.core import Scheduler
from scheduler.core.actions.allocate import reserve_for_the_starved
from scheduler.core.actions.take_up import _may_fit
from scheduler.core.backfill.reserved_starts import ReservedStarts
from scheduler.core.context.context import SchedulingContext
from scheduler.core.context.limits import headrooms, is_unlimited
from scheduler.core.context.regional import place_within
from scheduler.core.framework import Cycle
from scheduler.core.placement import EVERYWHERE
from scheduler.core.preemption.draining import claims_room
from scheduler.core.preemption.planner import EvictionPlanner
from scheduler.core.preemption.search import Search
from scheduler.core.preemption.take_back import owners
from tests.core.builders import Core, Outcome, job, nodes, queue
from tests.core.games import some_game

SHARED = {
    place_within,
    _may_fit,
    owners,
    reserve_for_the_starved,
    ReservedStarts.admit,
    claims_room,
}


def simulate_a_crowd(dice):
    """Three teams whose jobs, of a few sizes, ask for far more than there is."""
    teams = [queue(name, deserved={"cpu": "8"}) for name in "ab"]
    teams.append(queue("c", deserved={"cpu": "8"}, capability={"cpu": "10"}))
    jobs = [
        job(
            f"j{n}",
            *dice.choice([(1, 1), (1, 1), (1, 4), (2, 4)]),
            queue=dice.choice("aabc"),
            priority=dice.choice([0, 5, 10]),
            at=n // 2 * 20,
            runs=(runs := dice.randrange(200, 900)),
            runLimit=dice.choice([None, 2 * runs, 2 * runs]),
        )
        for n in range(60)
    ]
    return Outcome(*nodes(6), *teams, *jobs, until=dice.randrange(700, 1000))


def test_an_answer_that_turns_share_is_the_one_that_each_would_get(monkeypatch):
    remember, reused = SchedulingContext.remember, set()

    def checked(self, key, work_out):
        if key in self._memo and isinstance(key, tuple) and key[0] in SHARED:
            assert work_out() == self._memo[key]
            reused.add(key[0])
        return remember(self, key, work_out)

    monkeypatch.setattr(SchedulingContext, "remember", checked)
    dice = random.Random(0)
    for _ in range(2):
        simulate_a_crowd(dice)
    gang = job("gang", 4, on="n1", priority=9, at=1)
    later = [job(f"long{n}", on="n1", priority=n, at=2) for n in range(3)]
    Outcome(*nodes(2), job("busy", on="n1", priority=9, runLimit=100), gang, *later, until=5)
    assert reused == SHARED


def test_what_planners_and_searches_remember_changes_no_decision(monkeypatch):
    events = simulate_a_crowd(random.Random(1)).result.events
    suffice, remember = Search._suffice, EvictionPlanner._remember

    def untested(self, victims):
        self._tested.clear()
        return suffice(self, victims)

    def afresh(self, key, work_out):
        kept = remember(self, key, work_out)
        return work_out() if isinstance(kept, tuple | set | dict) else kept

    monkeypatch.setattr(Search, "_suffice", untested)
    monkeypatch.setattr(EvictionPlanner, "_remember", afresh)
    outcome = simulate_a_crowd(random.Random(1))
    assert outcome.result.events == events and outcome.evicted


def test_a_pass_is_freed_without_the_garbage_collector(monkeypatch):
    close, passes = Cycle.close, weakref.WeakSet()

    def checked(self):
        assert not passes
        passes.add(self)
        return close(self)

    monkeypatch.setattr(Cycle, "close", checked)
    gc.disable()
    try:
        assert simulate_a_crowd(random.Random(0)).evicted
    finally:
        gc.enable()


def test_jobs_explained_together_get_the_reasons_that_they_get_alone(monkeypatch):
    explain_all, reasons = Scheduler.explain_all, set()

    def checked(self, keys, now):
        alone = {key: self.explain(key, now) for key in keys}
        assert explain_all(self, alone, now) == alone
        reasons.update(each.reason for each in alone.values())
        return alone

    monkeypatch.setattr(Scheduler, "explain_all", checked)
    simulate_a_crowd(random.Random(0))
    later = [job(f"long{n}", at=2, runLimit=500 - n) for n in range(3)]
    Outcome(*nodes(1), job("busy", runLimit=100), job("gang", 4, at=1), *later, until=5)
    assert reasons >= {"InsufficientResources", "BehindReservation", "QueueCapabilityExceeded"}


def test_a_job_that_counts_as_unlimited_has_no_limits():
    dice, seen = random.Random(0), set()
    for _ in range(20):
        (referee := some_game(dice, [math.inf])).run(200)
        cache = referee.core._cache
        for entry in cache.jobs.values():
            limits = list(headrooms(cache, entry, cache.now, lambda q: q.listed_share))
            seen.add((is_unlimited(cache, entry), bool(limits)))
    assert seen == {(True, False), (False, False), (False, True)}


def test_a_copy_has_the_totals_of_its_own_columns():
    core = Core(*nodes(3), job("one"), job("wide", 2, cpu=3))
    core.grants()
    now, regions = core._cache.now, core._cache.cluster.regions
    assert now.capacity.total("cpu") == 5000
    confined = regions.confined(now.capacity, EVERYWHERE, ["cpu"], {"n1": {"cpu": 500}})
    assert confined.total("cpu") == 500
    for entry in core._cache.running:
        (state := now.copy()).release(entry.running)
        assert state.capacity.total("cpu") == 5000 + entry.running.amounts["cpu"]
