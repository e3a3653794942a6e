"""The core's front door: objects and standings in, grants and reasons out."""

import json

import pytest

from muster.errors import InvalidJob
from scheduler.core import Demand, Hold, Place, Slot, gang_of
from scheduler.core.placement.placer import Placer
from scheduler.live.mirror import Mirror
from tests.core.builders import (
    Core,
    job,
    namespaced_queue,
    node,
    nodes,
    pod,
    priority_class,
    queue,
    quota,
    reservation,
    task,
)

TAINT = [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]


def affinity(operator, *values):
    terms = [{"matchExpressions": [{"key": "size", "operator": operator, "values": values}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("machine", "spec", "fits"),
    [
        (node("n", taints=TAINT), {}, False),
        (node("n", taints=TAINT), {"tolerations": [{"key": "gpu", "value": "yes"}]}, True),
        (node("n", taints=TAINT), {"tolerations": [{"key": "gpu", "value": "no"}]}, False),
        (node("n", taints=TAINT), {"tolerations": [{"operator": "Exists"}]}, True),
        (node("n", taints=[{"key": "a", "effect": "PreferNoSchedule"}]), {}, True),
        (node("n", unschedulable=True), {}, False),
        (node("n", ready=False), {}, False),
        (node("n", pods=0), {}, False),
        (node("n"), {"nodeSelector": {"host": "other"}}, False),
        (node("n", labels={"size": "8"}), affinity("Gt", "4"), True),
        (node("n", labels={"size": "8"}), affinity("NotIn", "8"), False),
        (node("n"), affinity("NotIn", "8"), True),
    ],
)
def test_node_constraints(machine, spec, fits):
    assert bool(Core(machine, job("a", spec=spec)).grants()) == fits


def test_pods_are_packed_and_ties_ignore_the_order_of_arrival():
    core = Core(*reversed(nodes(3)), job("a", 2), job("b", 3, at=1))
    assert core.grants(1) == {"a": ["n1", "n1"], "b": ["n1", "n1", "n2"]}


def test_a_role_with_few_choices_is_not_crowded_out_by_another():
    tasks = [task("any", 2, cpu=2), task("gpu", cpu=3, gpu=1)]
    core = Core(node("a", gpu=1), node("b"), job("j", tasks=tasks))
    assert core.grants() == {"j": ["a", "b", "b"]}


def test_a_jobs_minimum_may_come_from_any_role():
    tasks = [task("large", 2, cpu=3), task("small", 3)]
    core = Core(node("n", cpu=3), job("j", tasks=tasks, minAvailable=3))
    assert core.grants() == {"j": ["n"] * 3}


def test_objects_may_come_in_any_order_and_twice():
    core = Core(job("a", cpu=2, queue="q"), pod("p", "n", 3), pod("p", "n", 3))
    core.delete(node("unknown"))
    assert core.why("a").reason == "QueueNotFound"
    core.add(node("n"), queue("q"))
    assert core.grants() == {}
    assert "Other schedulers' pods" in core.why("a").message
    core.add(pod("p", "n", 3, phase="Succeeded"))
    assert core.grants() == {"a": ["n"]}


def test_a_node_that_returns_still_carries_its_pods():
    core = Core(node("n"), job("a", cpu=3))
    core.grants()
    core.delete(node("n"))
    core.add(node("other", cpu=1), node("n"), job("b", cpu=3))
    assert core.grants() == {}


@pytest.mark.parametrize(
    "obj",
    [
        {},
        {"kind": "Node", "metadata": None},
        node("n1", cpu="many"),
        pod("p", "n1", cpu="many"),
        queue("default", capability={"cpu": []}),
        queue("default", weight=float("inf")),
        reservation("r", nodes="n1"),
        reservation("r", nodes=["n1"], start="soon"),
    ],
)
def test_a_malformed_object_is_reported_and_changes_nothing(obj):
    core = Core(*nodes(1), job("a", cpu=4))
    assert core.apply(obj)
    assert core.grants() == {"a": ["n1"]}


def test_blocked_jobs_are_tried_once_and_again_only_when_it_could_help(monkeypatch):
    tried, place = [], Placer.place
    monkeypatch.setattr(Placer, "place", lambda *a, **k: tried.append(1) or place(*a, **k))
    core = Core(*nodes(2), job("busy", cpu=2, on="n1"), job("elsewhere", on="n2"))
    core.grants()
    core.add(*(job(f"w{n}", cpu=3, on="n1", at=1) for n in range(200)))
    tried.clear()
    assert core.grants(1) == {} and len(tried) == 1
    core.add(*nodes(2), job("w0", cpu=3, on="n1", at=1))
    core.remove_job("default/elsewhere")
    assert core.grants(2) == {} and len(tried) == 1
    core.remove_job("default/busy")
    assert core.grants(3) == {"w0": ["n1"]}


def test_check_resolves_the_queue_and_priority():
    core = Core(queue("q"), namespaced_queue("own", "team"), priority_class("high", 9))
    assert core.check(gang_of(job("a"))) == ("default", 0, "Cluster")
    assert core.check(gang_of(job("a", namespace="team", priorityClassName="high"))) == (
        "own",
        9,
        "Namespaced",
    )
    core.add(priority_class("usual", 3, globalDefault=True))
    assert core.check(gang_of(job("a", 9999, namespace="team", queue="q"))) == ("q", 3, "Cluster")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"queue": "resaerch"}, "queue: .*did you mean 'research'"),
        ({"queue": "team/own"}, "queue: there is no queue"),
        ({"queue": "lab"}, "queue: .*child queues.*research"),
        ({"queue": "under"}, "queue: queue shut is closed"),
        ({"priorityClassName": "top"}, "priorityClassName: there is no"),
        ({"reservation": "none"}, "reservation: there is no"),
        ({"reservation": "theirs"}, "reservation: .*other namespaces"),
    ],
)
def test_check_refuses_by_name(fields, message):
    core = Core(queue("lab"), queue("research", parent="lab"), namespaced_queue("own", "team"))
    core.add(queue("shut") | {"status": {"state": "Closing"}}, queue("under", parent="shut"))
    core.add(reservation("theirs", nodes=["n"], namespaces=["team"]))
    with pytest.raises(InvalidJob, match=message):
        core.check(gang_of(job("a", **fields)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pod("p", "n", 1), None),
        (pod("p", "n", 2), "Node n is short of 1 cpu"),
        (node("n", unschedulable=True), "Node n is cordoned"),
        (node("n", ready=False), "Node n is not ready"),
        (node("n", labels={"host": "m"}), "Node n does not match the node selector"),
        (node("n", taints=TAINT), "Node n has the untolerated taint gpu=yes:NoSchedule"),
    ],
)
@pytest.mark.parametrize("has_seen_the_grant", [True, False])
def test_a_replica_confirms_a_grant(change, cause, has_seen_the_grant):
    members = {Slot("main", 0): Place("n")}
    core = Core(node("n"), change)
    core.add(job("a", cpu=3, on="n"), members=members if has_seen_the_grant else {})
    assert core.confirm("default/a", members) == cause
    core.delete(node("n"))
    assert core.confirm("default/a", members) == "Node n is gone"


def test_a_gang_that_restarts_after_some_pods_succeeded_is_charged_in_full_again():
    core = Core(node("n"), queue("default", capability={"cpu": 4}), job("gang", 4))
    core.grants()
    last = {Slot("main", 3): Place("n")}
    core.change("gang", members=last, demand={"main": Demand([3], 1)}, minimum=1)
    core.add(job("other", 2, at=1))
    assert core.grants(1) == {"other": ["n", "n"]}
    core.change("gang", members={}, demand=None, minimum=None)
    assert core.grants(2) == {}
    core.remove_job("default/other")
    assert core.grants(3) == {"gang": ["n"] * 4}
    assert core.queues()[0].allocated["cpu"] == "4"


def test_a_job_waits_for_its_last_attempt_and_avoids_nodes_that_refused_it():
    core = Core(*nodes(2))
    core.add(job("a"), leaving={Slot("main", 0): Place("n1")}, leaving_since=0, avoid=["n1"])
    assert core.grants() == {} and core.why("a").reason == "WaitingForExit"
    core.change("a", leaving={})
    assert core.grants() == {"a": ["n2"]}
    core.change("a", members={}, avoid=["n1", "n2"])
    assert core.grants() == {"a": ["n1"]}


def test_a_victim_that_will_not_exit_stays_charged_and_the_plan_moves_on():
    core = Core(*nodes(2), job("stuck", cpu=4), job("other", cpu=4, priority=1))
    core.grants()
    core.add(job("urgent", cpu=4, priority=9, at=10))
    assert core.schedule(10).decisions[0].evictions[0].job == "default/stuck"
    assert core.why("urgent", 10).reason == "WaitingForVictims"
    waiting = core.schedule(10)
    assert (waiting.decisions, waiting.wake_at) == ([], 160)
    dropped, moved = core.schedule(160).decisions
    assert dropped == Hold("default/urgent", {})
    assert [eviction.job for eviction in moved.evictions] == ["default/other"]


def test_another_schedulers_terminating_pod_is_awaited_in_place_of_an_eviction():
    going = pod("p", "n1", 4, deletionTimestamp="1970-01-01T00:00:30Z")
    core = Core(*nodes(2), going, job("low", cpu=4))
    core.grants()
    core.add(job("urgent", cpu=4, priority=9, at=1))
    assert not any(decision.evictions for decision in core.schedule(1).decisions)
    core.delete(going)
    assert core.grants(2) == {"urgent": ["n1"]}


def test_changing_or_deleting_a_queue_loses_no_job_and_evicts_nothing():
    core = Core(node("n"), queue("q"), job("runs", 2, queue="q"))
    core.grants()
    core.add(queue("q", capability={"cpu": 1}), job("waits", queue="q"))
    assert not core.schedule(1).decisions
    core.delete(queue("q"))
    assert not core.schedule(2).decisions
    report = core.queues()[-1]
    assert (report.state, report.running_pods, report.waiting_jobs) == ("Missing", 2, 1)
    core.add(queue("q", parent="q"))
    assert core.grants(3) == {"waits": ["n"]}
    assert "descendant" in core.queues()[-1].warnings[0]


def test_past_use_survives_a_restart_and_decays():
    fair = queue(
        "default", {"muster.sh/fair-share": "group", "muster.sh/fair-share-half-life": "1h"}
    )
    first = Core(node("n"), fair, job("hog", 4, group="a"))
    first.grants(0)
    first.remove_job("default/hog")
    first.grants(100)
    saved = json.loads(json.dumps(first.export_usage(100)))
    second = Core(node("n"), fair, job("a", 4, group="a", at=1), job("b", 4, group="b", at=2))
    second.import_usage({"version": 99})
    second.import_usage(saved)
    assert second.export_usage(3700)["groups"][0][2] == pytest.approx(saved["groups"][0][2] / 2)
    assert list(second.grants(101)) == ["b"]


@pytest.mark.parametrize(
    ("items", "reason", "words"),
    [
        ([job("a", 2, cpu=4)], "NeverFits", "2 pods with 4 cpu; there is room for 1 even in"),
        ([job("a", cpu=3)], "InsufficientResources", "reserves a start in 1m30s"),
        ([queue("default", capability={"cpu": 2}), job("a")], "QueueCapabilityExceeded", "0 left"),
        ([quota({"cpu": "2500m"}), job("a")], "QuotaExceeded", "500m left of 2500m"),
        ([queue("q", guarantee={"cpu": 2}), job("a")], "GuaranteedToOthers", "0 of the 2"),
        ([job("gang", 4), job("a", at=1)], "BehindReservation", "default/gang"),
        ([job("a")], "Schedulable", "1 pod"),
    ],
)
def test_a_replica_that_never_schedules_explains_with_numbers(items, reason, words):
    core = Core(node("n"), *items)
    core.add(job("busy", cpu=2, runLimit=100), members={Slot("main", 0): Place("n")}, started_at=0)
    explanation = core.why("a", 10)
    assert explanation.reason == reason and words in explanation.message
    assert explanation.position == (2 if reason == "BehindReservation" else 1)


def test_reports():
    core = Core(node("n", cpu=8), queue("lab"), queue("a", parent="lab", weight=3))
    core.add(queue("b", parent="lab"), job("x", 8, queue="a"), job("y", 8, queue="b", at=1))
    core.grants(1)
    reports = {report.name: report for report in core.queues()}
    assert [reports[name].deserved for name in "ab"] == [{"cpu": "6"}, {"cpu": "2"}]
    lab = reports["lab"]
    assert (lab.running_pods, lab.waiting_pods, lab.allocated["cpu"]) == (8, 8, "8")
    assert (core.nodes()[0].allocated["cpu"], core.nodes()[0].jobs) == ("8", ["default/x"])


def test_the_mirror_logs_a_malformed_object_once_for_each_fault(caplog):
    mirror, broken = Mirror(Core()), queue("q", capability={"cpu": "lots"})
    for amount in ("lots", "lots", "more"):
        broken["spec"]["capability"]["cpu"] = amount
        mirror.update([(broken, False)], [])
    assert len(caplog.messages) == 2
    assert "Queue q" in caplog.messages[0]
    assert "lots" in caplog.messages[0]
