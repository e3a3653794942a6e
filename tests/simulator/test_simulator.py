"""The simulator's job lifecycles, traces, figures and command."""

import gzip
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from muster.errors import InvalidJob, MusterError
from orchestrator.cli.app import app
from scheduler.core import Config
from scheduler.simulator import read_swf, simulate
from tests.core.builders import Outcome, job, node

SCENARIO = str(Path(__file__).parent / "scenarios" / "victim-retakes.yaml")
TRACE = """\
; MaxNodes: 2
; MaxProcs: 4
1 0 -1 100  3 -1 -1 -1  -1 -1 1 -1 -1 -1 0 -1 -1 -1
2 1 -1  50 -1 -1 -1  4  -1 -1 1 -1 -1 -1 0 -1 -1 -1
3 2 -1  10  1 -1 -1 -1 200 -1 1 -1 -1 -1 0 -1 -1 -1
4 3 -1  10  1 -1 -1 -1  -1 -1 1 -1 -1 -1 0 -1 -1 -1
5 4 -1  -1  1 -1 -1 -1  -1 -1 5 -1 -1 -1 0 -1 -1 -1
"""


def muster(*arguments):
    return CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False)


def test_a_run_limit_ends_a_job_and_dependents_follow_its_outcome():
    after = job("then", dependsOn="exit(a)", runs=1), job("else", dependsOn="done(a)")
    outcome = Outcome(node("n"), job("a", runs=100, runLimit=40), *after, job("held", hold=True))
    assert outcome.starts == {"a": 0, "then": 40}
    assert outcome.waiting == {"else": "It waits for done(a).", "held": "It is held."}


def test_a_sweep_runs_each_element_once_even_when_preempted():
    sweep = job("s", 4, sweep={"count": 10}, minAvailable=1, runs=100)
    outcome = Outcome(node("n"), sweep, job("u", 2, priority=9, at=150, runs=20))
    events = [event for event in outcome.result.events if event["job"] == "s"]
    finished = [pod for event in events if event["event"] == "finish" for pod in event["pods"]]
    assert sorted(finished) == [f"s-main-{index}" for index in range(10)]
    assert (events[-1]["time"], outcome.evicted) == (300, {"s": 2})


def test_jobs_of_one_name_are_told_apart_and_a_refused_job_says_why():
    outcome = Outcome(node("n"), job("a"), job("a", namespace="b"), job("c", queue="none"))
    assert list(outcome.starts) == ["default/a", "b/a"]
    assert "there is no queue 'none'" in outcome.waiting["c"]


@pytest.mark.parametrize(("name", "pack"), [("trace", bytes), ("trace.gz", gzip.compress)])
def test_a_trace_is_backfilled_by_its_limits(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(TRACE.encode()))
    run = muster("--swf", tmp_path / name, "--order", "fifo", "-o", "json")
    output = json.loads(run.stdout)
    starts = {e["job"]: e["time"] for e in output["events"] if e["event"] == "start"}
    assert starts == {"1": 0, "4": 3, "2": 100, "3": 150}
    summary = output["summary"]
    assert summary["longestWait"] == 148
    assert summary["boundedSlowdown"] == pytest.approx((1 + 149 / 50 + 158 / 10 + 1) / 4)
    assert summary["utilisation"] == {"cpu": 520 / (4 * 160)}
    assert "skipped" in run.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0 x 5 1", "line 1: expected"),
        ("1 0 0 5 1\n1 0 0 5 1", "line 2: .*twice"),
        (";", "no jobs"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "trace").write_text(text)
    with pytest.raises(InvalidJob, match=message):
        read_swf(tmp_path / "trace")


def test_the_command_prints_the_story_and_draws_it(tmp_path):
    run = muster(SCENARIO, "--until", 1000, "--plot", tmp_path / "run.png")
    assert "Made way for default/b-2" in run.stdout and "cannot reclaim" in run.stdout
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_refuses_bad_options():
    assert "choose priority, fifo, responsive" in muster(SCENARIO, "--order", "best").stderr
    assert "--until" in muster(SCENARIO, "--until", "soon").stderr
    assert "give a FILE" in muster().stderr
    with pytest.raises(MusterError, match=r"\.png"):
        muster(SCENARIO, "--plot", "run.txt")


@pytest.mark.long
@pytest.mark.parametrize(
    ("order", "slowdown", "wait"), [("fifo", 1.05, 1.05), ("responsive", 0.25, 1.5)]
)
def test_the_lublin_trace_against_easy_backfill(shared, order, slowdown, wait):
    trace = read_swf(shared("data/traces/lublin_256.swf"))
    summary = simulate(trace, Config(default_order=order)).summary
    assert summary.finished == 10_000
    assert summary.bounded_slowdown <= slowdown * 590
    assert summary.longest_wait <= wait * 1_029_731
