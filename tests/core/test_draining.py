"""An urgent job that waits for run limits gets the room that comes free."""

import random
from dataclasses import replace

import pytest

from scheduler.core.preemption import draining
from scheduler.core.preemption.waiting import LONGEST_DRAIN
from tests.core.builders import Core, Outcome, job, node, nodes, queue
from tests.core.games import play_with_upsets
from tests.core.referee import Machine, Part, Referee, Team, Work

URGENT = {"queue": "a", "priority": 9, "at": 2000}


def cluster(*, ends=(2100, 2200), limit=2500, old_priority=0, old=2):
    """Queues `a` and `b` use their shares. Two jobs of `b` end early, and it has more waiting."""
    return [
        *nodes(old + 4, cpu=1),
        queue("a", deserved={"cpu": 2}),
        queue("b", deserved={"cpu": 4}),
        job("old", old, queue="a", priority=old_priority),
        *(job(f"ends{n}", queue="b", runs=end, runLimit=limit) for n, end in enumerate(ends)),
        *(job(f"stays{n}", queue="b", runLimit=5500) for n in range(2)),
        job("next", queue="b", at=2050),
    ]


def test_room_that_comes_free_in_any_queue_is_kept_until_the_gang_fits():
    outcome = Outcome(*cluster(ends=(2100, 2110), limit=2200), job("u", 2, runs=50, **URGENT))
    assert (outcome.evicted, outcome.starts["u"], outcome.starts["next"]) == ({}, 2110, 2160)


def test_it_evicts_at_once_if_limits_free_the_room_later_than_the_work_is_worth():
    outcome = Outcome(*cluster(limit=4500), job("u", 2, **URGENT))
    assert (outcome.evicted, outcome.starts["u"]) == ({"old": 2}, 2030)


def test_it_evicts_for_the_rest_once_that_is_cheap():
    limited = job("ends", runs=2100, runLimit=2200), job("late", priority=9, runLimit=2600)
    items = *nodes(4, cpu=1), job("old"), *limited, job("young", at=1995)
    outcome = Outcome(*items, job("u", 2, priority=9, at=2000), until=2200)
    assert (outcome.evicted, outcome.starts["u"]) == ({"young": 1}, 2130)


def test_the_limit_of_its_victim_is_no_reason_to_wait():
    jobs = job("old", runLimit=2500), job("u", priority=9, at=2000)
    assert Outcome(node("n", 1), *jobs).starts["u"] == 2030


def test_a_single_pod_takes_the_next_room_ahead_of_other_queues():
    assert Outcome(*cluster(), job("u", **URGENT)).starts["u"] == 2100


def test_another_urgent_job_may_use_the_kept_room():
    other = job("v", runLimit=10, **URGENT | {"queue": "b", "at": 2150})
    starts = Outcome(*cluster(), job("u", 2, **URGENT), other).starts
    assert (starts["v"], starts["u"]) == (2150, 2200)


def test_the_room_is_given_up_after_a_while():
    outcome = Outcome(*cluster(ends=(2100, 3500), limit=3600), job("u", 2, **URGENT))
    assert outcome.starts["next"] == 2000 + LONGEST_DRAIN


@pytest.mark.parametrize(("old", "goes_first"), [(2, True), (3, False)])
def test_with_no_victims_it_goes_first_up_to_twice_the_share(old, goes_first):
    borrower = queue("c", deserved={"cpu": 0}), node("extra", 1)
    protected = job("guest", queue="c", preemption={"preemptable": False})
    items = [*cluster(old_priority=9, old=old), *borrower, protected]
    starts = Outcome(*items, job("u", 2, runs=50, **URGENT)).starts
    assert (starts["next"] > 2100, starts.get("u") == 2200) == (goes_first, goes_first)


def wide_cluster(owners_come_at):
    """Six of the ten jobs of `b` end at 2100, and it has six more waiting."""
    return [
        *nodes(12, cpu=1),
        queue("a", deserved={"cpu": 2}),
        queue("b", deserved={"cpu": 10}),
        job("old", 2, queue="a"),
        *(job(f"ends{n}", queue="b", runs=2100, runLimit=2200) for n in range(6)),
        *(job(f"stays{n}", queue="b", runLimit=5500) for n in range(4)),
        *(job(f"next{n}", queue="b", at=owners_come_at) for n in range(6)),
    ]


def test_jobs_of_many_shapes_do_not_go_first_beyond_twice_the_share():
    urgent = (job(f"u{n}", 2, cpu=f"{1000 - n}m", **URGENT) for n in range(3))
    starts = Outcome(*wide_cluster(2050), *urgent, until=2110).starts
    assert (starts["u0"], starts["u1"], starts["next0"], starts.get("u2")) == (*[2100] * 3, None)


def test_a_gang_that_has_no_room_beside_the_other_shares_does_not_go_first():
    starts = Outcome(*wide_cluster(2050), job("u", 4, **URGENT), until=2110).starts
    assert (starts.get("next5"), starts.get("u")) == (2100, None)


def test_a_borrower_does_not_pass_a_job_that_has_long_waited_within_its_share():
    starts = Outcome(*wide_cluster(1), job("u", 2, **URGENT), until=2110).starts
    assert (starts.get("next5"), starts.get("u")) == (2100, None)


def test_a_borrower_passes_the_backlog_of_a_queue_that_has_just_been_served():
    served = job("brief", queue="b", cpu="0", priority=1, at=1900, runLimit=5000)
    starts = Outcome(*wide_cluster(1), served, job("u", 2, **URGENT), until=2110).starts
    assert (starts["brief"], starts.get("u")) == (1900, 2100)


def test_one_urgent_job_after_another_does_not_starve_the_owner_of_a_share():
    items = [
        *nodes(12, cpu=1),
        *(queue(name, deserved={"cpu": 6}) for name in "ab"),
        job("old", 6, queue="a", preemption={"preemptable": False}),
        job("ends", 2, queue="b", runs=2100, runLimit=2200),
        job("stays", 4, queue="b", runLimit=5500),
        job("next", queue="b", at=2050),
        *(job(f"u{n}", 5, cpu=f"{1000 - n}m", **URGENT | {"at": 2000 + 800 * n}) for n in range(3)),
    ]
    assert Outcome(*items, until=4500).starts.get("next") == 2050 + LONGEST_DRAIN


def test_a_job_that_may_not_preempt_keeps_no_room():
    gentle = job("u", 2, preemption={"mayPreempt": False}, **URGENT)
    assert Outcome(*cluster(), gentle).starts["next"] == 2100


def test_both_jobs_say_why_they_wait():
    waiting = Outcome(*cluster(), job("u", 2, **URGENT), until=2150).waiting
    assert "kept for default/u, of a higher priority, for at most 12m30s more" in waiting["next"]
    assert "rather than evict 2 pods. Lower priorities are kept off 1 node" in waiting["u"]


def half_drained():
    core = Core(*(each for each in cluster() if getattr(each, "name", "") != "next"))
    core.grants(0)
    core.add(job("next", queue="b", at=2050), job("u", 2, **URGENT))
    core.remove_job("default/ends0")
    return core


def test_a_core_that_has_not_seen_the_job_wait_keeps_the_room_too():
    assert half_drained().grants(2100) == {}


def test_the_room_is_free_again_when_the_job_is_cancelled():
    core = half_drained()
    core.grants(2100)
    core.remove_job("default/u")
    assert "next" in core.grants(2101) | core.grants(2101)


def busy_game(dice):
    works = []
    for number in range(36):
        runs, pods = dice.choice([200, 500, 1200]), dice.choice([1, 1, 2, 3])
        work = Work(f"j{number}", {"x": Part(pods, pods, dice.choice([1, 2]))}, dice.choice("ab"))
        work = replace(work, runs=runs, limit=runs * 1.5, at=number * 50)
        works.append(replace(work, priority=dice.choice([0, 0, 0, 9])))
    machines = [Machine(f"n{n}", cpu=2, gpu=0, pods=110, zone="a") for n in range(8)]
    teams = [Team("a", deserved=8), Team("b", deserved=8)]
    return Referee(machines, teams, {}, works, restarts=True)


def play(seed):
    referee = busy_game(dice := random.Random(seed))
    play_with_upsets(dice, referee)
    referee.run(50_000)
    assert not referee.works


def test_the_promises_hold_on_busy_clusters_that_drain(monkeypatch):
    drain, drains = draining.Drain, []
    monkeypatch.setattr(draining, "Drain", lambda *parts: drains.append(parts) or drain(*parts))
    for seed in (20, 22, 28, 45):  # In these, a start or time alone ends some job's wait.
        play(seed)
    assert drains


def test_nothing_starts_that_a_rival_would_take_back_by_also_preempting():
    play(74)


def test_nothing_starts_that_would_make_a_rival_urgent_enough_to_take_it_back():
    play(128)


def test_a_job_behind_a_reservation_looks_for_victims_once_a_lower_one_has_started():
    play(17)
