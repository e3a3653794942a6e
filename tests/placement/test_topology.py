"""Gangs, tasks and partitions keep to one domain, and take the tightest that fits."""

import pytest

from scheduler.core import PlacementConfig
from tests.core.builders import Core, Outcome
from tests.placement.builders import HOST, gang, job, node, places, racks, task

RACK = {"required": "rack"}


def in_rack(name, replicas, terms=None, **fields):
    return job(name, replicas, {"topology": RACK, **(terms or {})}, **fields)


def two_blocks():
    """Racks a (2 nodes) and b (2) are in block x; c (3) and d (3) are in block y."""
    nodes = racks(2, 2, 3, 3)
    for each in nodes:
        labels = each["metadata"]["labels"]
        labels["example.com/topology-block"] = "x" if labels["rack"] in "ab" else "y"
    return nodes


def racks_of(nodes):
    return "".join(sorted({name[0] for name in nodes}))


def test_the_domain_with_the_least_to_spare_is_taken():
    assert Core(*racks(4, 2, 3), in_rack("a", 3)).grants() == {"a": ["c1", "c2", "c3"]}


@pytest.mark.parametrize(
    ("topology", "size", "used"),
    [
        ({"required": 2}, 2, "a"),
        ({"required": 2}, 3, "c"),
        ({"required": 2}, 4, "ab"),
        ({"required": 2}, 7, ""),
        ({"required": 1}, 4, ""),
        ({"required": "example.com/topology-block"}, 5, "cd"),
        ({"preferred": "rack"}, 3, "c"),
        ({"preferred": "rack"}, 4, "ab"),
        ({"preferred": 1}, 7, "acd"),
    ],
)
def test_the_tightest_level_that_fits_is_taken(topology, size, used):
    grants = Core(*two_blocks(), job("a", size, {"topology": topology})).grants()
    assert racks_of(grants.get("a", ())) == used


def test_tiers_follow_the_configured_levels():
    nodes = [node(f"n{n}", 1, leaf=f"l{n // 2}", spine=f"s{n // 4}") for n in range(8)]
    config = PlacementConfig(levels=("leaf", "spine"))
    jobs = [job(f"t{tier}", 4, {"topology": {"required": tier}}) for tier in (1, 2)]
    assert Core(*nodes, *jobs, placement=config).grants() == {"t2": ["n0", "n1", "n2", "n3"]}
    core = Core(*nodes, jobs[1])
    assert not core.grants()
    assert "no label for topology tier 2" in core.why("t2").message


def test_an_elastic_gang_starts_with_as_many_as_one_domain_takes_and_grows_there():
    core = Core(*racks(2, 3), in_rack("a", 9, minimum=2))
    assert core.grants() == {"a": ["b1", "b2", "b3"]}
    core.add(node("b4", 1, rack="b"), node("a3", 8, rack="a"))
    assert core.grants() == {"a": ["b4"]}


def test_roles_share_the_gangs_domain_or_each_have_their_own():
    together = gang("a", task("x", 2), task("y", 2), topology=RACK)
    assert racks_of(Core(*racks(3, 4), together).grants()["a"]) == "b"
    each = gang("a", task("x", 2, topology=RACK), task("y", 3, topology=RACK))
    assert Core(*racks(3, 1, 2), each).grants() == {"a": ["a1", "a2", "a3", "c1", "c2"]}


def test_each_partition_keeps_to_a_domain_and_a_lost_pod_returns_to_its_own():
    core = Core(*racks(3, 3, 1), job("a", 4, topology={"partition": {"size": 2, **RACK}}))
    core.grants()
    assert [at.node[0] for at in places(core, "a")] == list("aabb")
    members = dict(core.standing("default/a").members)
    assert core.confirm("default/a", members) is None
    del members["main", 2]
    core.change("a", members=members)
    assert racks_of(core.grants()["a"]) == "b"


def test_pods_per_node_need_no_hostname_label():
    tiled = job("a", 4, topology={"partition": {"size": 2, "required": HOST}})
    nodes = [node(name, 3) for name in ("n1", "n2")]
    for each in nodes:
        del each["metadata"]["labels"][HOST]
    assert Core(*nodes, tiled).grants() == {"a": ["n1", "n1", "n2", "n2"]}


def test_a_gang_too_large_for_any_domain_says_so_and_blocks_nobody():
    outcome = Outcome(
        *racks(2, 2), node("bare", 1), in_rack("big", 3), job("small", 5, {"at": 900})
    )
    assert outcome.starts == {"small": 900}
    assert "room for 2 even in an empty cluster" in outcome.waiting["big"]
    assert "2 nodes are in another domain of rack" in outcome.waiting["big"]
    assert "1 node has no label rack" in outcome.waiting["big"]


@pytest.mark.parametrize("size", [3, 30])
def test_preemption_takes_the_fewest_victims_within_one_domain(size):
    """Rack a has the cheapest nodes, but rack b needs fewer cleared."""
    nodes = racks(size, size, size, cpu=2)
    low = [job(f"{n}", cpu=2, on=n) for n in (f"{r}{i + 1}" for r in "ac" for i in range(size))]
    low += [job(f"b{i + 1}", 2, on=f"b{i + 1}") for i in range(size // 3)]
    urgent = in_rack("urgent", size, {"at": 10, "priority": 9}, cpu=2)
    outcome = Outcome(*nodes, *low, urgent, until=45)
    assert (outcome.starts["urgent"], racks_of(outcome.nodes["urgent"])) == (40, "b")
    assert sum(outcome.evicted.values()) == 2 * (size // 3)


def test_a_reservation_keeps_one_domain_and_leaves_the_other_to_backfill():
    busy = [
        job(on, terms={"runs": n, "runLimit": n}, on=on) for on, n in (("a1", 100), ("b1", 500))
    ]
    later = [job(name, terms={"at": 2}) for name in ("x", "y")]
    outcome = Outcome(*racks(2, 2), *busy, in_rack("gang", 2, {"at": 1}), *later)
    assert (outcome.starts["gang"], outcome.starts["x"], outcome.nodes["x"]) == (100, 2, ["b2"])
    assert outcome.starts["y"] == 500


def test_a_grant_is_not_confirmed_after_a_node_moves():
    core = Core(*racks(2), in_rack("a", 2))
    members = core.schedule(0).decisions[0].members
    core.add(node("a2", 1, rack="b"))
    assert "another domain of rack" in core.confirm("default/a", members)
