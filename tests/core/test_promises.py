"""Random clusters, queue trees, jobs and node failures keep the core's promises."""

import math
import os
from dataclasses import replace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from muster.models.reasons import OPERATOR, word
from tests.core.games import (
    play_with_upsets,
    some_game,
    some_machines,
    some_parts,
)
from tests.core.referee import GRACE, Part, Referee, Team, Work
from tests.core.stored_referee import StoredReferee

seeded = settings(
    max_examples=int(os.environ.get("MUSTER_TEST_EXAMPLES", "80")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
# Uniform choices keep clusters contended; Hypothesis's own lean towards the empty case.
randoms = st.randoms(use_true_random=True)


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
def test_the_promises_hold_through_stored_records(random):
    referee = some_game(random, [50, 200, 900, math.inf], (5, GRACE, GRACE), StoredReferee)
    play_with_upsets(random, referee)


@seeded
@given(randoms)
def test_skipping_never_hides_a_decision_that_a_restarted_core_would_make(random):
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
