"""Evictions spare long runs where they can, and count from the last checkpoint."""

from dataclasses import replace

import pytest

from tests.core.builders import Outcome, job, node

URGENT = {"priority": 9, "at": 1000}


@pytest.mark.parametrize(("limit", "victim"), [(1500, "young"), (None, "old")])
def test_a_young_job_goes_before_a_lower_long_run_if_that_will_soon_end(limit, victim):
    jobs = job("old", runLimit=limit), job("young", priority=5, at=900), job("u", **URGENT)
    assert Outcome(node("n", 2), *jobs).evicted == {victim: 1}


@pytest.mark.parametrize(("limit", "start"), [(None, 1030), (9000, 1030), (1500, 1500)])
def test_a_long_run_is_spared_only_if_a_limit_soon_frees_the_room(limit, start):
    jobs = job("old"), job("other", priority=9, runLimit=limit), job("u", **URGENT)
    assert Outcome(node("n", 2), *jobs).starts["u"] == start


def test_a_job_that_waits_for_a_limit_says_so():
    outcome = Outcome(node("n", 1), job("old", runLimit=1500), job("u", **URGENT), until=1200)
    assert "so it waits rather than evict 1 pod" in outcome.waiting["u"]


def test_a_job_that_has_saved_its_work_loses_only_the_rest():
    saving = job("saving", gpu=1, runs=2000, annotations={"muster.sh/sim-checkpoint": "450"})
    jobs = saving, job("younger", gpu=1, at=700, runs=2000), job("u", gpu=1, runs=70, **URGENT)
    outcome = Outcome(node("n", gpu=2), *jobs)
    assert outcome.evicted == {"saving": 1}
    (end,) = (
        e["time"] for e in outcome.result.events[3:] if e["job"] == "saving" and e["time"] > 1100
    )
    assert end == 1100 + 2000 - 900
    waste = replace(outcome.result, window=(0, 1000)).summary.waste
    assert (waste.gpu_time_kept, waste.gpu_time_lost) == (0.6, 0.05)
    assert waste.mean_wait_by_priority == {"9": 30, "0": 0}
