"""What is kept between passes to save time changes no decision."""

import math
import random

import pytest

from scheduler.core import Place, Slot
from scheduler.core.backfill import earliest_start, end_times
from scheduler.core.backfill.earliest_start import EarliestStartFinder
from scheduler.core.placement.filters import inter_pod
from tests.core.builders import Core, job, node, nodes, queue
from tests.core.games import play_with_upsets
from tests.core.referee import Machine, Part, Referee, Team, Work
from tests.placement import builders as placed


def some_stream(dice):
    """Two large gangs among small jobs that end on time, early, late or never."""
    machines = [Machine(f"n{n}", cpu=8, gpu=0, pods=110, zone="a") for n in range(4)]
    works = [Work(f"g{n}", {"x": Part(2, 2, 8 - n)}, "q", at=20, runs=50) for n in range(2)]
    works += [
        Work(
            f"s{n}",
            {"x": Part(1, 1, dice.randint(1, 2))},
            "q",
            priority=dice.choice([0] * 12 + [5]),
            at=max(0, n - 18) * 35,
            runs=dice.choice([60, 300, 700, 1500]),
            limit=dice.choice([None, 1600, 1600 + n]),
            estimate=dice.choice([None, None, 200]),
            exit_takes=dice.choice([5, 30, 500]),
        )
        for n in range(50)
    ]
    return Referee(machines, [Team("q")], {}, works)


def who_has_ended(found, jobs):
    return {each.key for each in jobs if any(part.includes(each) for part in found.ended)}


def test_a_recalled_start_is_the_one_that_a_fresh_search_finds(monkeypatch):
    recall, recalled = EarliestStartFinder._recall, []

    def checked(self, waiting, view, fits, pins):
        found = recall(self, waiting, view, fits, pins)
        if found:
            with monkeypatch.context() as patch:
                patch.setattr(EarliestStartFinder, "_recall", lambda *_: None)
                patch.setattr(EarliestStartFinder, "_keep", lambda *_: None)
                if view.gone:
                    fresh = self.earliest(waiting, fits)
                else:
                    fresh = self.first_fit(waiting, fits, {}, pins, view.since)
            assert (found.start, found.state.used) == (fresh.start, fresh.state.used)
            running = self._context.cache.running
            assert view.gone or who_has_ended(found, running) == who_has_ended(fresh, running)
            for name, column in fresh.state.capacity.free.items():
                assert list(found.state.capacity.column(name)) == list(column)
            recalled.append(found)
        return found

    monkeypatch.setattr(earliest_start, "WORTH_KEEPING", 0)
    monkeypatch.setattr(EarliestStartFinder, "_recall", checked)
    dice = random.Random(0)
    for _ in range(6):
        play_with_upsets(dice, some_stream(dice))
    assert {found.start == math.inf for found in recalled} == {True, False}


def test_a_search_from_a_guess_ends_where_one_from_the_beginning_does(monkeypatch):
    seek, errors = end_times.EndingCursor.seek, set()

    def checked(self, fits, least, guess=None):
        found = seek(self, fits, least, guess)
        if guess is not None:
            assert seek(self, fits, least, 0) == found
            errors.add(max(-1, min(1, guess - len(found or ()))))
        return found

    monkeypatch.setattr(end_times.EndingCursor, "seek", checked)
    dice = random.Random(0)
    play_with_upsets(dice, some_stream(dice))
    assert errors >= {-1, 0, 1}


def test_the_rule_for_who_has_ended_agrees_with_a_list_of_them(monkeypatch):
    found_by, compared = EarliestStartFinder._found, set()

    def checked(self, waiting, view, state, ended, pins, gone=0):
        found = found_by(self, waiting, view, state, ended, pins, gone)
        if not view.gone:
            jobs = self._context.cache.jobs
            assert who_has_ended(found, jobs.values()) == {each.key for each in ended}
            compared.add((found.start == math.inf, found.ended[0].rule is not None))
        return found

    monkeypatch.setattr(earliest_start, "WORTH_KEEPING", 0)
    monkeypatch.setattr(EarliestStartFinder, "_found", checked)
    dice = random.Random(1)
    for _ in range(4):
        play_with_upsets(dice, some_stream(dice))
    assert compared >= {(True, True), (False, True)}


def test_many_endings_in_one_step_leave_the_state_that_one_at_a_time_does(monkeypatch):
    core = Core(*(placed.node(f"n{n}", cpu=64, gpus=8) for n in range(80)))
    for n in range(300):
        fields = {"cpu": 1 + n % 3, "gpu": 0.5 if n % 7 == 0 else None}
        core.add(placed.job(f"j{n}", 40 if n % 50 == 0 else 1 + n % 4, **fields))
    assert len(core.grants()) == 300
    now, charges = core._cache.now, [entry.running for entry in core._cache.running]
    one_by_one, together = now.copy(), now.copy()
    for charge in charges[:280]:
        one_by_one.release(charge)
    together.release_all(charges)
    together = together.copy()  # Its changes are now shared with the state that it came from.
    together.charge_all(charges[280:])

    def picture(state):
        room = state.capacity
        free = {name: list(column) for name, column in room.free.items()}
        pods = room.pods_by_node.matching(inter_pod._ANY_JOB)
        return state.used, free, room.gpus(8).tolist(), list(pods), room.total("cpu")

    assert picture(together.copy()) == picture(one_by_one) != picture(now)
    packed, endings = now.copy(), [ending for _, _, ending in core._cache.running.endless]
    monkeypatch.setattr(end_times, "_WORTH_PACKING", 2)
    end_times.add_endings(packed, endings, -1)
    end_times.add_endings(packed, [each for each in endings if each.charge in charges[280:]], 1)
    assert picture(packed.copy()) == picture(one_by_one)
    assert sum(picture(together)[3]) == sum(len(c.pod_sets[0].places) for c in charges[280:])


def test_a_gang_reserves_behind_many_kinds_that_wait_for_other_nodes():
    core = Core(*nodes(1), node("other"))
    core.add(
        job("busy", cpu=4, on="n1", runLimit=100), job("half", cpu=2, on="other", runLimit=100)
    )
    core.grants()
    core.add(*(job(f"w{n}", cpu=f"{3000 + n}m", on="n1", at=1) for n in range(40)))
    core.add(job("gang", 4, on="other", at=2))
    assert core.grants(2) == {}
    core.add(job("long", at=3), job("short", at=3, runLimit=50))
    assert core.grants(3) == {"short": ["other"]}
    assert core.why("long", 3).reason == "BehindReservation"
    assert core.why("long", 3).position == 42


@pytest.mark.parametrize(
    "order", ["priority", "fifo", pytest.param("responsive", marks=pytest.mark.long)]
)
def test_a_changing_backlog_of_many_shapes_is_explained_as_a_new_core_would(order):
    dice = random.Random(7)
    objects = [*nodes(2), queue("default", {"muster.sh/order": order})]
    busy = job("busy", 2, cpu=3, runLimit=5000)
    core, waiting, reserving = Core(*objects, busy), {}, set()
    core.grants()
    for now in range(1, 100):
        waiting[f"w{now}"] = job(
            f"w{now}",
            cpu=f"{3000 + dice.randrange(60)}m",
            at=dice.uniform(0, now),
            priority=dice.choice([0, 0, -1]),
            runLimit=dice.choice([50, 500]),
        )
        core.add(waiting[f"w{now}"])
        assert core.grants(now) == {}
        if now < 80:
            continue
        fresh = Core(*objects, *waiting.values())
        fresh.set_job(core.gangs["busy"], core.standing("default/busy"))
        told = {name: core.why(name, now) for name in waiting}
        assert told == {name: fresh.why(name, now) for name in waiting}
        line = sorted(told, key=lambda name: told[name].position)
        assert [told[name].position for name in line] == list(range(1, len(line) + 1))
        assert [name for name in line if told[name].reserved_start] == line[:1]
        reserving.add(line[0])
        for name in line[: dice.randint(0, 3)]:
            core.remove_job(waiting.pop(name).key)
    assert len(reserving) > 8


@pytest.mark.parametrize("asked", [False, True])
def test_asking_why_does_not_cost_a_job_its_reservation_on_a_node_that_comes_later(asked):
    core = Core(node("a"), job("busy", cpu=4, on="a", runLimit=5000))
    core.grants()
    core.add(job("next", cpu=4, on="a", at=1))
    core.grants(1)
    core.why("next", 1)
    core.add(*(job(f"w{n}", cpu=4, on=f"h{n}", at=2 + n / 100) for n in range(20)), node("z"))
    core.grants(3)
    if asked:
        core.why("next", 3)
    core.add(node("h19"))
    half = job("half", cpu=2, on="h19", runLimit=100)
    core.add(half, members={Slot("main", 0): Place("h19")}, started_at=3)
    core.grants(4)
    core.add(job("long", on="h19", at=5, runLimit=9000))
    assert core.grants(5) == {}
