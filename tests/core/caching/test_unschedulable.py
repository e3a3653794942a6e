"""Skipping the jobs that are known to be blocked changes no job's fate."""

import math
import random

import pytest

from scheduler.core.cache.unschedulable import CacheEvent, UnschedulableJobs
from tests.core.games import play_with_upsets, some_game
from tests.core.referee import Referee


def history(seed, monkeypatch):
    """Every start and every eviction of one random game."""
    events, dice = [], random.Random(seed)
    grant, stop = Referee._grant, Referee._stop

    def granted(self, work, decision):
        events.append((self.now, work.name, "start", dict(decision.members)))
        grant(self, work, decision)

    def stopped(self, work, slots):
        events.append((self.now, work.name, "stop", sorted(slots)))
        stop(self, work, slots)

    with monkeypatch.context() as patch:
        patch.setattr(Referee, "_grant", granted)
        patch.setattr(Referee, "_stop", stopped)
        play_with_upsets(dice, some_game(dice, [50, 200, 900, math.inf]))
    return events


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_a_core_that_skips_no_job_starts_and_evicts_the_same_pods(first, monkeypatch):
    seeds, requeue = range(first, first + 20), UnschedulableJobs.requeue
    skipping = [history(seed, monkeypatch) for seed in seeds]

    def forgetful(self, *arguments, **options):
        self.note(CacheEvent.RULES_CHANGED)
        requeue(self, *arguments, **options)

    monkeypatch.setattr(UnschedulableJobs, "requeue", forgetful)
    for seed, events in zip(seeds, skipping, strict=True):
        assert history(seed, monkeypatch) == events, f"seed {seed}"
    assert any(event[2] == "stop" for events in skipping for event in events)
