"""Plugins load from entry points, take effect, and cannot stop scheduling."""

import json
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from muster.errors import MusterError
from orchestrator.cli.app import app
from orchestrator.service import core_config
from orchestrator.settings import Settings
from scheduler.core import Config
from scheduler.plugins import NodeFilter, NodeScore, Order, configured, with_plugin
from tests.core.builders import Outcome, job, nodes

EXAMPLE = Path(__file__).parents[2] / "examples/plugin"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The example's own entry points, laid out as an installer would."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    points = project["entry-points"]["muster.plugins"] | {"broken": "muster_spot:Missing"}
    (info := tmp_path / "muster_spot-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: muster-spot\nVersion: 0.1.0\n")
    lines = [f"{name} = {target}" for name, target in points.items()]
    (info / "entry_points.txt").write_text("\n".join(["[muster.plugins]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE)


def outcome(config, *items):
    names = "actions", "orders", "default_order", "placement"
    return Outcome(*items, **{name: getattr(config, name) for name in names})


def test_the_examples_filter_and_score_steer_pods(installed):
    def simulate(*options):
        command = ["simulate", str(EXAMPLE / "cluster.yaml"), "-o", "json", *options]
        return json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)

    assert simulate()["events"][0]["pods"] == {"sweep-default0-0": "on-demand"}
    result = simulate("--plugin", "spot-filter", "--plugin", "spot-first")
    assert [event["pods"] for event in result["events"]] == [{"sweep-default0-0": "spot"}]
    assert "1 node is a spot node" in result["waiting"]["train"]


def test_the_examples_order_is_chosen_in_the_settings(installed, monkeypatch):
    monkeypatch.setenv("MUSTER_PLUGINS", "smallest-first, express")
    monkeypatch.setenv("MUSTER_ORDER", "smallest-first")
    jobs = job("large", 4, runs=10), job("small", 1, runs=10)
    assert outcome(core_config(Settings()), *nodes(1), *jobs).starts == {"small": 0, "large": 10}


def test_the_examples_action_starts_a_job_that_would_have_waited(installed):
    jobs = [job("first", 3, runs=30, runLimit=30), job("gang", 4, at=1, runs=100)]
    jobs.append(job("quick", at=2, runs=50, runLimit=50))
    assert outcome(Config(), *nodes(1), *jobs).starts["quick"] == 130
    assert outcome(configured(Config(), plugins=["express"]), *nodes(1), *jobs).starts["quick"] == 2


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"plugins": ["spot"]}, "no plugin 'spot'.*spot-filter"),
        ({"plugins": ["broken"]}, "plugin broken did not load: AttributeError"),
        ({"score": "best"}, "fragmentation, binpack, spread"),
        ({"order": "smallest-first"}, "unknown order"),
    ],
)
def test_a_choice_that_cannot_be_had_is_named(installed, choice, words):
    with pytest.raises(MusterError, match=words):
        configured(Config(), **choice)


def fail(*_):
    raise RuntimeError("oops")


def grant_and_fail(_, cycle, turn):
    found = cycle.find(turn.job, cycle.request(turn.job), cycle.present)
    cycle.grant(turn.job, turn.job.want.members(found))
    raise RuntimeError("oops")


@pytest.mark.parametrize(
    ("base", "methods"),
    [
        (NodeFilter, {"objection": fail, "kind": fail}),
        (NodeFilter, {"kind": lambda *_: []}),
        (NodeScore, {"score": fail}),
        (NodeScore, {"score": lambda *_: [1.0]}),
        (NodeScore, {"score": lambda _, given: [float("nan")] * len(given.nodes)}),
        (Order, {"tier": fail, "rank": fail, "kind": fail}),
        (Order, {"rank": lambda *_: None}),
        (object, {"attempt": fail}),
        (object, {"attempt": grant_and_fail}),
    ],
)
def test_a_failing_plugin_is_logged_and_passed_over(base, methods, caplog):
    config = with_plugin(Config(), "priority", type("Faulty", (base,), methods)())
    items = *nodes(2), job("a", 6, runs=10), job("b", 4), job("c", 2, runs=5)
    assert outcome(config, *items).result.events == Outcome(*items).result.events
    assert "plugin priority failed" in caplog.text


def test_an_action_that_claims_to_have_served_a_job_does_not_loop():
    config = with_plugin(Config(), "idle", type("Idle", (), {"attempt": lambda *_: True})())
    assert outcome(config, *nodes(1), job("a")).starts == {"a": 0}
