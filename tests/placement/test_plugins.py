"""Plugins load from entry points, take effect, and cannot stop scheduling."""

import json
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from muster.errors import MusterError
from orchestrator.cli.app import app
from orchestrator.settings import Settings
from orchestrator.watching import core_settings
from scheduler.core import Config, gang_of
from scheduler.core.whatif.dry_run import dry_run
from scheduler.core.whatif.node_fit import dry_run_outside
from scheduler.core.whatif.shadow import ShadowScheduler
from scheduler.plugins import NodeFilter, NodeScore, Order, configured, with_plugin
from tests.core.builders import Core, Outcome, job, nodes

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


def outcome(config, *items, until=5000):
    names = "actions", "orders", "default_order", "placement"
    return Outcome(*items, until=until, **{name: getattr(config, name) for name in names})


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
    assert outcome(core_settings(Settings()).config(), *nodes(1), *jobs).starts == {
        "small": 0,
        "large": 10,
    }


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
        (NodeFilter, {"objection": lambda *_: None, "kind": fail}),
        (NodeFilter, {"objection": lambda *_: None, "kind": lambda *_: []}),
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


class Flaky(NodeFilter):
    broken = True

    def objection(self, pod, node):
        return fail() if self.broken else None


def with_flaky_filter():
    plugin = Flaky()
    placement = with_plugin(Config(), "flaky", plugin).placement
    return plugin, Core(*nodes(2), job("a"), placement=placement)


def test_a_filter_that_fails_rules_the_node_out_until_it_answers():
    plugin, core = with_flaky_filter()
    plan, why = core.schedule(0), core.why("a")
    assert (plan.decisions, why.reason) == ([], "PluginFailed")
    assert "2 nodes could not be checked, as plugin flaky failed" in why.message
    for ask in (dry_run, dry_run_outside):
        advice = ask(ShadowScheduler(core.config), core.snapshot(0), gang_of(job("b")))
        assert (advice.verdict, advice.reason, advice.nodes) == ("Held", "PluginFailed", [])
    plugin.broken = False
    assert core.grants(plan.wake_at) == {"a": ["n1"]}
    assert core.schedule(100).wake_at is None


def test_a_replica_that_only_explains_asks_a_failed_filter_again_too():
    plugin, core = with_flaky_filter()
    assert core.why("a", 0).reason == "PluginFailed"
    plugin.broken = False
    assert core.why("a", 100).reason == "Schedulable"


def test_a_simulation_ends_though_a_filter_never_answers():
    result = outcome(with_plugin(Config(), "flaky", Flaky()), *nodes(1), job("a"), until=None)
    assert "plugin flaky failed" in result.waiting["a"]


def test_an_action_that_claims_to_have_served_a_job_does_not_loop():
    config = with_plugin(Config(), "idle", type("Idle", (), {"attempt": lambda *_: True})())
    assert outcome(config, *nodes(1), job("a")).starts == {"a": 0}
