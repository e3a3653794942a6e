"""Random clusters, queue trees, jobs and node failures keep the core's promises."""

import math
import os
from dataclasses import replace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from muster.models.reasons import OPERATOR, word
from tests.core.referee import GRACE, Machine, Part, Referee, Team, Work

seeded = settings(
    max_examples=int(os.environ.get("MUSTER_TEST_EXAMPLES", "80")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
# Uniform choices keep clusters contended; Hypothesis's own lean towards the empty case.
randoms = st.randoms(use_true_random=True)


def some_machines(random):
    return [
        Machine(
            f"n{number}",
            cpu=random.choice([2, 4, 4, 8]),
            gpu=random.choice([0, 0, 2]),
            pods=random.choice([3, 110, 110]),
            zone=random.choice("ab"),
        )
        for number in range(random.randint(1, 5))
    ]


def some_teams(random):
    def maybe(chance, most):
        return random.randint(1, most) if random.random() < chance else None

    teams = []
    for number in range(random.randint(1, 5)):
        teams.append(
            Team(
                f"q{number}",
                parent=random.choice([None, None, *(team.name for team in teams)]),
                weight=random.randint(1, 3),
                capability=maybe(0.25, 16),
                deserved=maybe(0.4, 8),
                guarantee=maybe(0.15, 3),
                reclaimable=random.random() < 0.9,
                order=random.choice(["priority", "priority", "fifo", "responsive"]),
            )
        )
    return teams


def some_parts(random):
    parts = {}
    for name in "xy"[: random.choice([1, 1, 2])]:
        replicas = random.randint(1, 4)
        parts[name] = Part(
            replicas,
            minimum=random.choice([replicas, random.randint(1, replicas)]),
            cpu=random.choice([1, 1, 2, 3]),
            gpu=random.choice([0, 0, 0, 0, 1]),
            zone=random.choice([None, None, None, "a"]),
        )
    return parts


def some_works(random, teams, runtimes, exits=(GRACE,)):
    leaves = [team.name for team in teams if all(other.parent != team.name for other in teams)]
    works = []
    for number in range(random.randint(4, 16)):
        runs = random.choice(runtimes)
        works.append(
            Work(
                f"j{number}",
                some_parts(random),
                queue=random.choice(leaves),
                namespace=random.choice(["default", "capped"]),
                priority=random.choice([0, 0, 5, 10]),
                at=random.randrange(0, 400, 10),
                runs=runs,
                limit=random.choice([None, runs + 20]) if runs < math.inf else None,
                estimate=random.choice([None, None, 40]),
                preemptable=random.random() < 0.9,
                exit_takes=random.choice(exits),
            )
        )
    return works


def with_devices_and_topology(random, machines, works):
    def fussy(part):
        gpus = random.choice([{}, {"percent": random.choice([25, 46, 60, 100, 200])}, {"gigs": 8}])
        run = random.choice([0, 0, 0, 2])
        return replace(part, gpu=0, run=run, apart=random.random() < 0.15, **gpus)

    devices = [(), (16,), (16, 24), (24, 24, 24, 24)]
    return [replace(each, devices=random.choice(devices)) for each in machines], [
        replace(
            work,
            parts={name: fussy(part) for name, part in work.parts.items()},
            one_zone=random.random() < 0.4,
            exclusive=random.random() < 0.1,
        )
        for work in works
    ]


def some_game(random, runtimes, exits=(GRACE,), **options):
    teams = some_teams(random)
    quotas = {"capped": random.randint(2, 20)}
    works = some_works(random, teams, runtimes, exits)
    machines = some_machines(random)
    if random.random() < 0.5:
        machines, works = with_devices_and_topology(random, machines, works)
    return Referee(machines, teams, quotas, works, **options)


def play_with_upsets(random, referee):
    for time in sorted(random.sample(range(5, 600, 10), random.randint(0, 5))):
        referee.run(time)
        kind = random.choice(["fail", "cordon", "stranger"])
        referee.upset(kind, random.choice(list(referee.machines)))
    referee.run(3000)


@seeded
@given(randoms)
def test_gangs_stay_whole_within_limits_and_no_eviction_is_wasted(random):
    referee = some_game(random, [50, 200, 900, math.inf], exits=(5, GRACE, GRACE, 500))
    play_with_upsets(random, referee)
    for key, work in referee.works.items():
        if not work.members and not work.done:
            explanation = referee.core.explain(key, referee.now)
            assert any(character.isdigit() for character in word(explanation.message, OPERATOR))


@seeded
@given(randoms)
def test_parking_never_hides_a_decision_that_a_restarted_core_would_make(random):
    play_with_upsets(random, some_game(random, [50, 200, 900, math.inf], restarts=True))


@seeded
@given(randoms)
def test_evictions_stop_when_arrivals_do(random):
    referee = some_game(random, [math.inf])
    referee.run(20_000)
    assert referee.last_eviction < 10_000
    for step in range(1, 6):
        assert not referee.core.schedule(referee.now + step).decisions


@seeded
@given(randoms)
def test_every_job_that_can_run_alone_finishes(random):
    referee = some_game(random, [50, 200])
    referee.run(50_000)
    for work in referee.works.values():
        teams, machines = referee.teams.values(), referee.machines.values()
        alone = replace(work, members={}, first_start=None)
        Referee(machines, teams, referee.quotas, [alone]).run(1000)
        assert alone.first_start is None, f"{work.name} never ran"


@seeded
@given(randoms)
def test_a_stream_of_later_jobs_does_not_starve_a_gang(random):
    machines = some_machines(random)
    teams = [Team("q", capability=random.choice([None, None, 6]), order="fifo")]
    quotas = random.choice([{}, {}, {"default": 6}])
    gang = Work("gang", some_parts(random), "q", at=100, runs=50)
    alone = replace(gang, members={})
    Referee(machines, teams, quotas, [alone]).run(200)
    limits = random.choice([[None], [90], [None, 90]])
    stream = [
        Work(f"s{n}", {"x": Part(1, 1, 1)}, "q", at=at, runs=80, limit=random.choice(limits))
        for n, at in enumerate(range(0, 800, 7))
    ]
    Referee(machines, teams, quotas, [gang, *stream]).run(900)
    if alone.first_start is not None:
        # It reserves at once where every end is known, else after ten minutes.
        first_in_line = max(work.first_start for work in stream if work.at < gang.at)
        assert gang.first_start is not None
        assert gang.first_start <= max(first_in_line, 100 if limits == [90] else 700) + 90
