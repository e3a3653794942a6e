"""Evictions spare long runs where they can, and count from the last checkpoint."""

import random
from dataclasses import replace

import pytest

from scheduler.core.placement.placer import Placer
from scheduler.core.preemption import run_limits, waiting
from tests.core.builders import Outcome, job, node, nodes, task
from tests.core.games import play_with_upsets
from tests.core.referee import Machine, Part, Referee, Team, Work

URGENT = {"priority": 9, "at": 1000}


@pytest.mark.parametrize(("limit", "victim"), [(1500, "young"), (None, "old")])
def test_a_young_job_goes_before_a_lower_long_run_if_that_will_soon_end(limit, victim):
    jobs = job("old", runLimit=limit), job("young", priority=5, at=900), job("u", **URGENT)
    assert Outcome(node("n", 2), *jobs).evicted == {victim: 1}


@pytest.mark.parametrize(("limit", "start"), [(None, 1030), (9000, 1030), (1500, 1500)])
def test_a_long_run_is_spared_only_if_a_limit_soon_frees_the_room(limit, start):
    jobs = job("old"), job("other", priority=9, runLimit=limit), job("u", **URGENT)
    assert Outcome(node("n", 2), *jobs).starts["u"] == start


def test_a_job_stops_waiting_if_others_keep_taking_the_room_that_limits_free():
    stream = [job(f"s{n}", priority=9, at=1000 * n, runLimit=1500) for n in range(20)]
    outcome = Outcome(node("n", 2), job("old"), *stream, job("u", priority=5, at=1001), until=2e4)
    assert outcome.evictions[0]["time"] == 1001 + waiting.LONGEST_WAIT


def test_a_job_that_waits_for_a_limit_says_so():
    jobs = job("old", runLimit=1500), job("other", priority=9), job("u", **URGENT)
    outcome = Outcome(node("n", 2), *jobs, until=1200)
    assert "so it waits rather than evict 1 pod" in outcome.waiting["u"]


def test_a_job_that_outranks_most_does_not_wait_and_takes_the_shorter_of_the_long_runs():
    jobs = job("oldest", runLimit=1500), job("old", priority=5, at=600), job("u", **URGENT)
    outcome = Outcome(node("n", 2), *jobs, until=1030)
    assert (outcome.evictions[0]["job"], outcome.starts["u"]) == ("old", 1030)


@pytest.mark.parametrize(("cpu", "start"), [(1, 1030), (4, 1500)])
def test_even_that_job_waits_if_the_loss_would_be_great(cpu, start):
    outcome = Outcome(node("n", cpu), job("old", cpu=cpu, runLimit=1500), job("u", **URGENT))
    assert outcome.starts["u"] == start


def test_a_small_urgent_job_waits_rather_than_undo_a_large_run_on_a_large_cluster():
    jobs = job("old", cpu=16, runLimit=1500), job("rest", cpu=84, preemption={"preemptable": False})
    assert Outcome(node("n", 100), *jobs, job("u", **URGENT)).starts["u"] == 1500


def test_a_long_run_is_not_spared_at_the_cost_of_more_work():
    jobs = job("old", at=700, runLimit=900), job("wide", cpu=4, at=800), job("u", **URGENT)
    assert Outcome(node("n", 5), *jobs).evicted == {"old": 1}


def test_a_long_run_is_not_spared_for_a_victim_that_would_evict_it_in_turn():
    room = *nodes(2, cpu=2), node("small", 1)
    old, limited = job("old", cpu=2, on="n1"), job("limited", priority=9, on="small", runLimit=2000)
    young, urgent = job("young", cpu=2, priority=5, at=990), job("u", **URGENT)
    assert Outcome(*room, old, limited, young, urgent).evicted == {"old": 1}


@pytest.mark.parametrize(("limit", "evicted"), [(1050, 1), (1090, 2)])
@pytest.mark.parametrize("pods", [1, 2])
def test_room_that_a_limit_frees_in_time_is_taken_from_nobody(limit, evicted, pods):
    slow = [job(name, at=990, spec={"terminationGracePeriodSeconds": 100}) for name in "ab"]
    ending, urgent = job("ending", priority=9, runLimit=limit), job("u", pods, 2 // pods, **URGENT)
    outcome = Outcome(node("n", 3), ending, *slow, urgent, job("thief", at=1001), until=1100)
    assert (len(outcome.evicted), outcome.starts["u"]) == (evicted, 1100)
    assert "thief" not in outcome.starts or evicted == 2


def test_the_state_after_limits_that_is_kept_is_the_one_worked_out_afresh(monkeypatch):
    kept, compared = run_limits.long_after_limits, []

    def checked(context, span):
        found, fresh = kept(context, span), run_limits.after_limits(context, context.now + span)
        assert found.used == fresh.used
        for name, column in fresh.capacity.free.items():
            assert list(found.capacity.column(name)) == list(column)
        compared.append(found)
        return found

    monkeypatch.setattr(run_limits, "_WORTH_KEEPING", 0)
    monkeypatch.setattr(waiting, "PATIENCE", 500)
    monkeypatch.setattr(waiting, "long_after_limits", checked)
    dice = random.Random(0)
    works = [
        Work(
            f"j{n}",
            {"x": Part(1, 1, dice.randint(1, 4))},
            priority=dice.randrange(3),
            at=n * 20,
            runs=dice.choice([100, 400, 900]),
            limit=dice.choice([None, 300, 1000]),
            exit_takes=dice.choice([5, 30, 500]),
        )
        for n in range(40)
    ]
    machines = [Machine(f"n{n}", cpu=8, gpu=0, pods=110, zone="a") for n in range(3)]
    play_with_upsets(dice, Referee(machines, [Team("default")], {}, works))
    assert len(compared) > 50


def test_a_gang_of_many_shapes_is_not_placed_again_for_each_victim(monkeypatch):
    place, calls = Placer.place, []
    monkeypatch.setattr(Placer, "place", lambda *a, **k: calls.append(a) or place(*a, **k))
    tasks = [task(f"t{n}", cpu=f"{8000 - 10 * n}m") for n in range(40)]
    low = [job(f"low{n}", cpu=8) for n in range(50)]
    outcome = Outcome(*nodes(50, cpu=8), *low, job("u", tasks=tasks, **URGENT), until=1030)
    assert (len(outcome.evicted), outcome.starts["u"]) == (40, 1030)
    assert sum(len(request.tasks) > 1 for _, request, _ in calls) < 15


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
