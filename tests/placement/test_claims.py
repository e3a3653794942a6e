"""Resource claims, CSI limits and HyperNodes in the core."""

import subprocess
import sys
from collections import Counter
from random import Random

import pytest

from orchestrator.backend.advice.snapshot import _object
from orchestrator.controllers.archiver import _holds
from scheduler.core.autoscaling.node_terms import node_terms
from scheduler.core.model.claims import ASSIGNED_DEVICES, format_uses
from scheduler.core.placement import Cluster, NodeRestrictions, PlacementConfig
from scheduler.records.allocation import Allocation
from scheduler.records.pods import JOB_LABEL, ROUND, SLOT, read_job_pod
from tests.core.builders import Core, Outcome, queue, quota
from tests.placement import builders as build
from tests.placement import dra
from tests.placement.dra import GPU, first_available, gpus, request, template, wanting

NUMA = [{"matchAttribute": f"{dra.DRIVER}/numa"}]
COMMON = [dra.device_class(), template("one", request()), template("b", request(model="b"))]


def cluster(**models):
    """Each node's GPUs, one letter for each."""
    nodes = [build.node(name, 64) for name in models]
    return [*COMMON, *nodes, *(gpus(name, *each) for name, each in models.items())]


def job(name, claims="one", replicas=1, **terms):
    listed = dra.from_template(claims) if isinstance(claims, str) else claims
    return build.job(name, replicas, terms, resourceClaims=listed)


def given(core, name):
    return [[f"{at.node}/{use.device}" for use in at.devices] for at in build.places(core, name)]


def test_a_gang_gets_all_its_devices_or_none():
    core = Core(*cluster(n1="aa", n2="a"), job("big", replicas=4), job("fits", replicas=3))
    assert core.grants() == {"fits": ["n1", "n1", "n2"]}
    assert sorted(given(core, "fits")) == [["n1/gpu-0"], ["n1/gpu-1"], ["n2/gpu-0"]]
    why = core.why("big")
    assert why.reason == "NeverFits" and f"1 {GPU}; there is room for 3" in why.message
    assert [node.allocated[GPU] for node in core.nodes()] == ["2", "1"]


def test_an_earlier_request_leaves_the_scarce_device_to_a_later_one():
    both = template("both", request(name="any"), request(model="a"))
    core = Core(*cluster(n1="aabb"), both, job("x", "both", 2))
    assert core.grants() == {"x": ["n1", "n1"]}


def test_first_available_takes_the_best_that_is_left():
    either = template("either", first_available(wanting(1, "b"), wanting(2, "a")))
    core = Core(*cluster(n1="aa", n2="b"), either, job("x", "either"), job("y", "either", at=1))
    core.grants(1)
    assert (given(core, "x"), given(core, "y")) == ([["n2/gpu-0"]], [["n1/gpu-0", "n1/gpu-1"]])


def test_matched_devices_wait_for_a_whole_group():
    taken = dra.claim("theirs", request(2), has=[("n1", "gpu-1"), ("n1", "gpu-2")])
    pair = template("pair", request(2), constraints=NUMA)
    core = Core(*cluster(n1="aaaa"), pair, taken, job("x", "pair"))
    assert core.grants() == {}
    assert "too few free devices for ResourceClaimTemplate default/pair" in core.why("x").message
    core.delete(taken)
    assert core.grants() and given(core, "x") == [["n1/gpu-0", "n1/gpu-1"]]


def test_a_grant_is_not_confirmed_once_another_scheduler_has_its_device():
    core = Core(*cluster(n1="a"), job("x"))
    (grant,) = core.schedule(0).decisions
    assert core.confirm(grant.job, grant.members) is None
    core.add(dra.claim("theirs", request(), has=[("n1", "gpu-0")]))
    assert core.confirm(grant.job, grant.members) == "Node n1 has device gpu-0 in use"


def test_a_claim_of_musters_counts_only_for_a_pod_that_no_job_covers():
    left = dra.claim("left", request(), has=[("n1", "gpu-0")])
    left["metadata"]["annotations"] = {"muster.sh/allocated-for": "default/old/1"}
    left["metadata"]["finalizers"] = ["resource.kubernetes.io/delete-protection"]
    left["status"]["reservedFor"] = [{"resource": "pods", "name": "stray", "uid": "1"}]
    stray = build.resident("stray", "n1")
    core = Core(*cluster(n1="a"), left, stray, job("x"))
    assert core.grants() == {}
    core.delete(stray)
    assert core.grants() == {"x": ["n1"]}


def test_pods_that_share_a_claim_go_where_all_fit_and_count_it_once():
    nodes = [build.node("n1", 2), build.node("n2", 4), gpus("n1", "a"), gpus("n2", "a")]
    shared = [dra.claim("ours", request()), queue("q", capability={GPU: "1"})]
    core = Core(*COMMON, *nodes, *shared, job("x", dra.sharing("ours"), 3, queue="q"))
    assert core.grants() == {"x": ["n2"] * 3}
    core.add(job("y", dra.sharing("ours")), job("z", dra.sharing("ours"), at=1))
    assert core.grants(1) == {"y": ["n2"]} and given(core, "y") == [["n2/gpu-0"]]
    assert "out of reach of the devices of ResourceClaim default/ours" in core.why("z").message


def test_tasks_that_share_a_claim_go_where_all_fit():
    nodes = [build.node("n1", 1), build.node("n2", 4), gpus("n1", "a"), gpus("n2", "a")]
    tasks = [build.task(name, resourceClaims=dra.sharing("ours")) for name in "ab"]
    core = Core(*COMMON, *nodes, dra.claim("ours", request()), build.gang("x", *tasks))
    assert core.grants() == {"x": ["n2", "n2"]}


def test_a_device_that_all_nodes_reach_is_given_once():
    fabric = dra.devices("fabric", [dra.device("far")], allNodes=True)
    core = Core(*cluster(n1="", n2=""), fabric, job("two", replicas=2), job("x"), job("y", at=1))
    assert list(core.grants(1)) == ["x"]


@pytest.mark.parametrize(
    ("limit", "name"),
    [(queue("default", capability={GPU: "2"}), GPU), (quota({dra.QUOTA: "2"}), dra.QUOTA)],
    ids=["cap", "quota"],
)
def test_devices_count_against_limits(limit, name):
    core = Core(*cluster(n1="aaaa"), limit, job("x", replicas=2), job("y", at=1))
    assert list(core.grants(1)) == ["x"]
    assert f"It needs 1 {name}" in core.why("y").message
    core.delete(COMMON[1])  # A running job is charged for what it has, whatever its template says.
    core.add(job("z", "b"), gpus("n1", *"aaab"))
    assert core.grants(2) == {}


def test_a_cap_on_the_plugins_gpus_covers_nvidias_class():
    own = [dra.device_class("gpu.nvidia.com"), template("nv", request(kind="gpu.nvidia.com"))]
    capped = queue("default", capability={"nvidia.com/gpu": "1"})
    core = Core(*cluster(n1="aa"), *own, capped, job("x", "nv"), job("y", "nv", at=1))
    assert list(core.grants(1)) == ["x"]


def test_a_capped_class_is_passed_over_for_the_next_alternative():
    best = dra.device_class("best", f"{dra.OWN}.model == 'b'")
    either = template("either", first_available(wanting(kind="best"), wanting(model="a")))
    capped = queue("default", capability={"deviceclass/best": "1"})
    core = Core(*cluster(n1="bbaa"), best, either, capped, job("x", "either", 3))
    assert core.grants()
    assert sorted(given(core, "x")) == [["n1/gpu-0"], ["n1/gpu-2"], ["n1/gpu-3"]]


def test_only_the_job_that_has_the_wanted_device_is_preempted():
    others = [job(f"other{n}", at=1 + n) for n in range(3)]
    outcome = Outcome(
        *cluster(n1="aaab"), job("holder", "b"), *others, job("urgent", "b", at=50, priority=9)
    )
    assert outcome.evicted == {"holder": 1} and outcome.starts["urgent"] == 80


@pytest.mark.parametrize("claims", ["one", "either"])
def test_a_queue_reclaims_its_share_of_devices(claims):
    either = template("either", first_available(wanting(kind="none"), wanting()))
    objects = [
        *cluster(n1="aaaa"),
        dra.device_class("none", "false"),
        either,
        queue("a"),
        queue("b"),
    ]
    first = [job(f"a{n}", claims, queue="a") for n in range(4)]
    outcome = Outcome(*objects, *first, job("late", claims, 2, queue="b", at=10))
    assert sum(outcome.evicted.values()) == 2 and outcome.running["late"] == 2


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (template("other", request()), "ResourceClaimTemplate default/t does not exist"),
        (template("t", request(kind="none")), "DeviceClass none does not exist"),
        (template("t", request(adminAccess=True)), "adminAccess in request gpu"),
        (template("t", request(allocationMode="All")), "allocationMode: All in request gpu"),
        (template("t", request(tolerations=[{"key": "k"}])), "tolerations in request gpu"),
        (template("t", request(), constraints=[{"distinctAttribute": "a/b"}]), "distinctAttribute"),
        (template("t", request(cel=["isURL('x')"])), "undeclared reference to 'isURL'"),
        (template("t", request(cel=[f"{dra.OWN}.colour == 1"])), "colour"),
        (template("t", request(model="c")), "no device for request gpu"),
        (template("t", request(model="z")), "devices with consumesCounters"),
        (template("t", request(3), constraints=NUMA), f"with the same {dra.DRIVER}/numa"),
    ],
)
def test_what_keeps_a_claim_waiting_is_named_until_it_is_mended(made, words):
    part = dra.device("part", "z", consumesCounters=[{"counterSet": "s"}])
    core = Core(*cluster(n1="aaaa"), dra.devices("mig", [part], nodeName="n1"), made, job("x", "t"))
    assert core.grants() == {} and words in core.why("x").message
    core.add(template("t", request()))
    assert core.grants() == {"x": ["n1"]}


def test_no_device_is_given_twice_as_jobs_come_go_and_preempt():
    random, pair = Random(1), template("pair", request(2), constraints=NUMA)
    either = template("either", first_available(wanting(2, "b"), wanting()))
    core = Core(*cluster(n1="aabb", n2="abab", n3="aa"), pair, either)
    evictions = 0
    for now in range(150):
        claims, priority = random.choice(["one", "b", "pair", "either"]), random.randrange(3)
        core.add(job(f"j{now}", claims, random.randint(1, 3), at=now, priority=priority))
        evictions += sum(len(getattr(d, "evictions", ())) for d in core.schedule(now).decisions)
        standings = {name: core.standing(gang.key) for name, gang in core.gangs.items()}
        places = [
            at for s in standings.values() for at in (*s.members.values(), *s.leaving.values())
        ]
        assert max(Counter(use[-2:] for at in places for use in at.devices).values()) == 1
        for name, standing in standings.items():
            stored = Allocation(active=standing.members).to_json()
            assert Allocation.model_validate(stored).active == standing.members
            if standing.leaving:
                core.change(name, leaving={}, leaving_since=None)
            elif random.random() < 0.15:
                core.remove_job(core.gangs.pop(name).key)
    assert evictions > 5


def test_a_snapshot_keeps_what_placement_reads_and_no_driver_settings():
    config = [{"opaque": {"driver": dra.DRIVER, "parameters": {"key": "private"}}}]
    taken = dra.claim("theirs", request(), has=[("n1", "gpu-0")], config=config)
    copies = [_object(obj, 0) for obj in (*cluster(n1="bab"), taken)]
    core = Core(*copies, job("x", "b"))
    assert core.grants() and given(core, "x") == [["n1/gpu-2"]] and "private" not in str(copies)


def test_a_simulation_counts_the_devices_in_use():
    (run,) = Outcome(*cluster(n1="aa"), job("x", replicas=2)).result.runs
    assert run.use[0][2][GPU] == 2


def test_no_autoscaler_is_asked_for_nodes_that_would_lack_the_devices():
    core = Core(*cluster(n1="a"), job("x"), build.job("plain"))
    empty = Cluster(PlacementConfig())
    shapes = {name: gang.tasks[0].shape for name, gang in core.gangs.items()}
    assert [name for name in shapes if node_terms(empty, shapes[name], NodeRestrictions())] == [
        "plain"
    ]


def test_a_pods_claimed_gpus_are_read_back_and_count_as_usage():
    core = Core(*cluster(n1="aa"), template("two", request(2)), job("x", "two"))
    core.grants()
    (place,) = build.places(core, "x")
    marks = {ROUND: "1", SLOT: "main/0", ASSIGNED_DEVICES: format_uses(place.devices)}
    pod = build.resident("x-0", "n1", {JOB_LABEL: "x"}, resourceClaims=dra.from_template("two"))
    pod["metadata"] |= {"annotations": marks, "uid": "1"}
    assert read_job_pod(pod).place == place and _holds(read_job_pod(pod))["gpu"] == 2


def test_the_cel_library_is_not_loaded_until_it_is_needed():
    code = "import sys, scheduler.core; sys.exit('cel_expr_python' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def scratch_volume(size="1Gi"):
    claim = {"volumeClaimTemplate": {"spec": build.claim_spec("csi", size)}}
    return [{"name": "scratch", "ephemeral": claim}]


def test_volume_limits_count_every_pods_volumes():
    nodes = [build.node("n1", 9), build.csi_node("n1", "example.com", 3)]
    theirs = build.resident("theirs", "n1", volumes=scratch_volume())
    jobs = [build.job(name, n, volumes=scratch_volume()) for name, n in (("x", 3), ("y", 2))]
    core = Core(*nodes, build.storage_class("csi", "example.com"), theirs, *jobs)
    assert list(core.grants()) == ["y"]
    assert "is at its limit of attached volumes" in core.why("x").message
    core.add(build.csi_node("n1", "example.com", 6))
    assert list(core.grants()) == ["x"]


def test_a_volume_is_provisioned_only_where_its_driver_has_room():
    storage = [build.storage_class("csi", "example.com"), build.csi_driver("example.com")]
    nodes = [build.node("n1"), build.node("n2"), build.storage_capacity("n1", "csi", "1Gi")]
    core = Core(*storage, *nodes, build.job("x", volumes=scratch_volume("5Gi")))
    assert core.grants() == {} and "too little storage capacity" in core.why("x").message
    core.add(build.storage_capacity("n2", "csi", "5Gi"))
    assert core.grants() == {"x": ["n2"]}


@pytest.mark.parametrize(
    ("level", "pods", "expected"),
    [
        (1, 2, ["b1", "b2"]),
        (1, 3, None),
        (2, 3, None),
        (3, 3, ["a1", "b1", "b2"]),
        ("spine", 3, ["a1", "b1", "b2"]),
        (9, 4, None),
    ],
)
def test_hypernodes_are_the_tiers(level, pods, expected):
    leaves = [
        build.hypernode("leaf-a", 1, "Node", {"exactMatch": {"name": "a1"}}),
        build.hypernode("leaf-b", 1, "Node", {"regexMatch": {"pattern": "^b"}}),
        build.hypernode("apart", 1, "Node", {"labelMatch": {"matchLabels": {"rack": "c"}}}),
    ]
    spine = build.hypernode(
        "s", 3, "HyperNode", {"regexMatch": {"pattern": "leaf"}}, tierName="spine"
    )
    wanted = build.job("x", pods, {"topology": {"required": level}})
    assert Core(spine, *leaves, *build.racks(1, 2, 1), wanted).grants().get("x") == expected
