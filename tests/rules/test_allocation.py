"""The allocation's transitions and its stored form."""

from scheduler.compression import pack, unpack
from scheduler.core import Place, Slot
from scheduler.protocol import StopOrder
from scheduler.records.allocation import Allocation

ORDER = StopOrder(reason="Preempted", message="")


def members(*numbers):
    return {Slot("main", number): Place("n1") for number in numbers}


def test_neighbours_on_one_node_are_stored_as_one_run():
    placed = members(0, 1, 2, 4) | {Slot("main", 5): Place("n1", (0, 3))}
    stored = pack(Allocation(active=placed))
    assert stored == '{"active":{"main":[[0,3,"n1"],[4,1,"n1"],[5,1,"n1",0,3]]}}'
    assert Allocation.model_validate_json(stored).active == placed


def test_the_largest_job_on_long_named_nodes_fits_in_an_annotation():
    def node(number):
        return (
            f"ip-10-{number * 7919 % 251}-{number % 253}-{number % 97}.eu-west-1.compute.internal"
        )

    allocation = Allocation(active={Slot("main", n): Place(node(n)) for n in range(10_000)})
    assert len(pack(allocation)) < 128 * 1024
    assert Allocation.model_validate_json(unpack(pack(allocation))) == allocation


def test_evicting_an_unclaimed_offer_leaves_nothing_to_drain():
    evicted = Allocation().with_offer(members(0, 1), 1).with_eviction(members(0, 1), ORDER, 2)
    assert evicted == Allocation(number=2)


def test_evicting_every_active_slot_stops_the_round_and_withdraws_its_growth():
    running = Allocation().with_offer(members(0, 1), 1).with_claim().with_offer(members(2), 2)
    shrunk = running.with_eviction(members(1), ORDER, 3)
    assert (shrunk.members, shrunk.draining, shrunk.stopping) == (members(0, 2), members(1), False)
    stopped = shrunk.with_eviction(members(0), ORDER, 4)
    assert (stopped.members, stopped.draining, stopped.stopping) == ({}, members(0, 1), True)
