"""Random clusters, queue trees, jobs and node failures, for the referee to play."""

import math
from dataclasses import replace

from tests.core.referee import GRACE, Machine, Part, Referee, Team, Work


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
                most_jobs=maybe(0.1, 3),
                user_cpu=maybe(0.1, 8),
                zone_cpu=maybe(0.1, 6),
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
                user=random.choice(["ann", "bob"]),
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


def some_game(random, runtimes, exits=(GRACE,), referee=Referee, **options):
    teams = some_teams(random)
    quotas = {"capped": random.randint(2, 20)}
    works = some_works(random, teams, runtimes, exits)
    machines = some_machines(random)
    if random.random() < 0.5:
        machines, works = with_devices_and_topology(random, machines, works)
    return referee(machines, teams, quotas, works, **options)


def play_with_upsets(random, referee):
    for time in sorted(random.sample(range(5, 600, 10), random.randint(0, 5))):
        referee.run(time)
        kind = random.choice(["fail", "cordon", "stranger"])
        referee.upset(kind, random.choice(list(referee.machines)))
    referee.run(3000)
