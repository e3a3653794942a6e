"""Rules about other pods, host ports, gates, exclusive use, volumes and preferences."""

from collections import Counter

import pytest

from muster.errors import InvalidJob
from muster.models.job import Job
from scheduler.core import PlacementConfig, gang_of, scheduling_view
from scheduler.core.placement.scores.builtin import Spread
from tests.core.builders import Core, Outcome, manifest
from tests.placement import builders as build
from tests.placement.builders import (
    HOST,
    PREFERRED,
    apart,
    claim,
    gang,
    job,
    mounts,
    near,
    node,
    racks,
    resident,
    spread,
    storage_class,
    task,
    term,
    volume,
)

WEB = {"app": "web"}
OWN = {"muster.sh/job": "a"}


@pytest.mark.parametrize(("key", "fitting"), [(HOST, 4), ("rack", 2)])
def test_a_gang_keeps_its_own_pods_apart(key, fitting):
    def pods(count):
        return Core(*racks(2, 2, cpu=8), job("a", count, affinity=apart(term(key, **OWN))))

    assert len(set(pods(fitting).grants()["a"])) == fitting
    core = pods(fitting + 1)
    assert not core.grants()
    assert f"there is room for {fitting}" in core.why("a").message


def test_another_pods_anti_affinity_singles_out_one_of_two_identical_jobs():
    core = Core(node("n1"), resident("filler", "n1", overhead={"cpu": "4"}), job("a"), job("b"))
    assert not core.grants()
    assert len(core._cache.pending.classes) == 1
    core.add(shy := resident("shy", "n1", affinity=apart(term(**OWN))))
    core.delete(resident("filler", "n1"))
    assert core.grants() == {"b": ["n1"]}
    assert "another pod's anti-affinity" in core.why("a").message
    core.delete(shy)
    assert core.grants() == {"a": ["n1"]}


def test_one_jobs_selectors_leave_other_jobs_identical():
    shy = job("a", 2, cpu=9, affinity=apart(term(**OWN)))
    others = [job(f"j{n}", cpu=9, labels={"muster.sh/index": "0", "run": f"{n}"}) for n in range(9)]
    core = Core(node("n1"), shy, *others)
    assert not core.grants()
    assert len(core._cache.pending.classes) == 2


def test_a_job_waits_for_the_job_that_it_is_drawn_to():
    follower = job("a", affinity=near(term("rack", **WEB)))
    outcome = Outcome(*racks(2, 2), follower, job("web", terms={"at": 50}, labels=WEB, on="b1"))
    assert (outcome.starts["a"], outcome.nodes["a"]) == (50, ["b2"])


def test_a_gang_drawn_to_itself_starts_where_all_of_it_fits():
    core = Core(*racks(2, 3), job("a", 3, affinity=near(term("rack", **OWN))))
    assert core.grants() == {"a": ["b1", "b2", "b3"]}


def test_a_role_goes_where_those_drawn_to_it_have_room():
    workers = task("worker", 2, affinity=near(term("rack", **{"muster.sh/task": "server"})))
    core = Core(*racks(2, 3), gang("a", workers, task("server")))
    assert core.grants() == {"a": ["b1", "b2", "b3"]}
    assert core.confirm("default/a", core.standing("default/a").members) is None


def test_a_namespace_selector_follows_the_namespaces_labels():
    wary = apart(term(**WEB) | {"namespaceSelector": {"matchLabels": {"team": "x"}}})
    team = manifest("v1", "Namespace", "other")
    team["metadata"]["labels"] = {"team": "x"}
    core = Core(node("n1"), team, resident("web", "n1", WEB, "other"), job("a", affinity=wary))
    assert not core.grants()
    core.add(manifest("v1", "Namespace", "other"))
    assert core.grants() == {"a": ["n1"]}


@pytest.mark.parametrize("when", ["DoNotSchedule", "ScheduleAnyway"])
def test_a_gang_is_spread_evenly(when):
    even = job("a", 6, topologySpreadConstraints=spread("rack", when, **OWN))
    nodes = Core(*racks(1, 2, 1, cpu=8), even).grants()["a"]
    assert Counter(name[0] for name in nodes) == {"a": 2, "b": 2, "c": 2}


def test_a_full_domain_caps_a_required_spread():
    even = job("a", 4, topologySpreadConstraints=spread("rack", **OWN))
    core = Core(*racks(1, 4), even)
    assert not core.grants()
    assert "room for 3" in core.why("a").message
    assert "topology spread" in core.why("a").message


def test_a_host_port_is_one_to_a_node_and_is_won_by_preemption():
    ports = [{"containerPort": 80, "hostPort": 80}]
    urgent = job("urgent", terms={"at": 10, "priority": 5}, ports=ports)
    outcome = Outcome(node("n1"), node("n2"), job("a", 2, minimum=1, ports=ports), job("b"), urgent)
    assert outcome.nodes["a"] == ["n1", "n2"]
    assert (outcome.starts["urgent"], outcome.evicted) == (40, {"a": 1})


def test_preemption_evicts_the_pod_that_repels_it_though_on_another_node():
    shy = job("shy", on="a1", affinity=apart(term("rack", **WEB)))
    web = job("web", terms={"at": 10, "priority": 5}, on="a2", labels=WEB)
    outcome = Outcome(*racks(3), shy, job("other", on="a3"), web)
    assert (outcome.starts["web"], outcome.evicted) == (40, {"shy": 1})
    assert outcome.running["shy"] == 0


def test_backfill_does_not_repel_a_reserved_start():
    first = job("first", terms={"runs": 100, "runLimit": 100}, cpu=3)
    web = job("web", terms={"at": 1}, cpu=2, labels=WEB)
    shy = job("shy", terms={"at": 2}, affinity=apart(term(**WEB)))
    assert Outcome(node("n1"), first, web, shy).starts == {"first": 0, "web": 100}


def test_an_exclusive_job_shares_nodes_with_no_job_but_with_daemons():
    alone = job("alone", 2, terms={"exclusive": True, "at": 1, "runs": 50})
    later = job("later", terms={"at": 2}, cpu=2)
    nodes = node("n1"), node("n2"), resident("daemon", "n2")
    outcome = Outcome(*nodes, job("first", cpu=3, on="n1"), alone, later)
    assert outcome.nodes["alone"] == ["n2", "n2"]
    assert outcome.starts["later"] == 51


def test_an_exclusive_job_grows_on_its_own_node():
    core = Core(node("n1", 1), job("a", 2, terms={"exclusive": True}, minimum=1))
    assert core.grants() == {"a": ["n1"]}
    core.add(node("n1", 2))
    assert core.grants() == {"a": ["n1"]}


def test_a_gated_job_gets_no_room_where_nothing_could_lift_the_gate():
    core = Core(node("n1"), job("a", schedulingGates=[{"name": "example.com/wait"}]))
    assert not core.grants()
    assert "scheduling gate example.com/wait" in core.why("a").message


@pytest.mark.parametrize(
    ("intruder", "words"),
    [
        (resident("x", "n1", WEB), "pod anti-affinity"),
        (resident("x", "n1", affinity=apart(term(**OWN))), "another pod's anti-affinity"),
        (resident("x", "n1", containers=[{"ports": [{"hostPort": 80}]}]), "host port 80"),
    ],
)
def test_a_grant_is_not_confirmed_after_a_conflicting_pod_arrives(intruder, words):
    ports = [{"containerPort": 80, "hostPort": 80}]
    core = Core(node("n1"), job("a", affinity=apart(term(**WEB)), ports=ports))
    members = core.schedule(0).decisions[0].members
    assert core.confirm("default/a", members) is None
    core.add(intruder)
    assert words in core.confirm("default/a", members)


def test_preferences_outweigh_packing():
    rule = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["b"]}]}
    likes_b = {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": rule}]}}
    soft = [{"weight": 1, "podAffinityTerm": term(**WEB)}]
    taints = {"taints": [{"key": "old", "effect": "PreferNoSchedule"}]}
    small, large = node("a1", 2), node("b1", 64, rack="b")
    for first, pod, fields in [
        (small, resident("x", "a1"), {"affinity": likes_b}),
        (small, resident("x", "b1", WEB), {"affinity": {"podAffinity": {PREFERRED: soft}}}),
        (small, resident("x", "a1", WEB), {"affinity": {"podAntiAffinity": {PREFERRED: soft}}}),
        (small, resident("x", "b1", affinity={"podAffinity": {PREFERRED: soft}}), {"labels": WEB}),
        (node("a1", 2, spec=taints), resident("x", "a1"), {}),
    ]:
        assert Core(first, large, pod, job("a", **fields)).grants() == {"a": ["b1"]}
    assert Core(small, large, job("a")).grants() == {"a": ["a1"]}


def test_the_spread_score_gives_each_node_a_pod_in_turn():
    core = Core(*racks(3, cpu=8), job("a", 4), placement=PlacementConfig(scores=(Spread(),)))
    assert core.grants() == {"a": ["a1", "a1", "a2", "a3"]}


def test_a_job_waits_for_its_claim_and_then_follows_the_volume():
    core = Core(*racks(1, 1), job("a", volumes=mounts("data")))
    assert not core.grants()
    assert "claim default/data does not exist" in core.why("a").message
    core.add(claim("data", ""))
    assert not core.grants()
    assert "claim default/data is not bound" in core.why("a").message
    core.add(claim("data", "", volumeName="disk"), volume("disk", "", "b", key="rack"))
    assert core.grants() == {"a": ["b1"]}


def test_each_pods_own_claim_needs_a_volume_of_its_own():
    own = [{"name": "x", "ephemeral": {"volumeClaimTemplate": {"spec": build.claim_spec("local")}}}]
    disks = [volume(f"{name}-disk", "local", name) for name in ("a1", "a3")]
    core = Core(*racks(3, cpu=4), storage_class("local"), *disks, job("a", 2, volumes=own))
    assert core.grants() == {"a": ["a1", "a3"]}


def test_a_claim_that_the_job_will_make_keeps_it_where_its_class_provisions():
    only_b = [{"matchLabelExpressions": [{"key": "rack", "values": ["b"]}]}]
    made = {"volumes": [{"mountPath": "/data", "volumeClaim": build.claim_spec("fast")}]}
    fast = storage_class("fast", "example.com", allowedTopologies=only_b)
    assert Core(*racks(1, 1), fast, job("a", terms=made)).grants() == {"a": ["b1"]}


def test_a_claim_for_one_pod_is_used_by_one_job_at_a_time():
    data = claim("data", "", modes=["ReadWriteOncePod"], volumeName="disk")
    users = [job(name, terms={"runs": 10}, volumes=mounts("data")) for name in "ab"]
    assert Outcome(*racks(2), data, volume("disk", ""), *users).starts == {"a": 0, "b": 10}


def test_the_stored_view_keeps_every_constraint():
    fields = {
        "affinity": apart(term(**WEB)),
        "topologySpreadConstraints": spread("rack", **OWN),
        "ports": [{"containerPort": 80}],
        "hostNetwork": True,
        "volumes": [*mounts("data"), {"name": "token", "secret": {"secretName": "hunter2"}}],
        "gpu": {"gpu": 2, "gpu-model": "A100", "gpu-nvlink": "true", "gpu-memory": "1Gi"},
        "topology": {"required": 2, "partition": {"size": 1, "preferred": "rack"}},
    }
    whole = job("a", terms={"exclusive": True, "topology": {"preferred": "zone"}}, **fields)
    stored = scheduling_view(whole).model_dump_json()
    assert gang_of(Job.model_validate_json(stored)) == gang_of(whole)
    assert "hunter2" not in stored


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims"),
        ({"affinity": apart(term(**{"muster.sh/index": "0"}))}, "muster.sh/index"),
        ({"affinity": apart({"labelSelector": {}})}, "topologyKey"),
        ({"gpu": "1.5"}, r"muster.sh/gpu\]"),
        ({"gpu": "-1"}, r"muster.sh/gpu\]"),
        ({"gpu": "all"}, r"muster.sh/gpu\]"),
        ({"gpu": {"gpu-memory": "lots"}}, "muster.sh/gpu-memory"),
        ({"gpu": {"gpu-model": "A100"}}, "muster.sh/gpu-model"),
        ({"gpu": {"gpu": 2, "gpu-nvlink": "maybe"}}, "muster.sh/gpu-nvlink"),
    ],
)
def test_what_cannot_be_evaluated_is_refused_by_name_but_can_be_stored(fields, named):
    view = scheduling_view(job("a", 2, **fields))
    with pytest.raises(InvalidJob, match=named):
        gang_of(view)
