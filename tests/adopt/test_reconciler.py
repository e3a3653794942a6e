"""The rules for adopted gangs as pure code, with the real core deciding."""

import random

import pytest

from muster.models.status import Phase
from tests.support.adopted import World


def test_replacements_are_bound_together_while_the_old_pods_are_still_leaving():
    world = World(minimum=3, cpus=4)
    _, second, third = (world.add() for _ in range(3))
    assert world.settle() == ["p1", "p2", "p3"]
    world.delete(second), world.delete(third)
    names = [world.add()["metadata"]["name"] for _ in range(2)]
    assert world.settle() == ["p1"], "there is room for one of the two"
    del world.pods["p2"]
    assert set(world.settle()) == {"p1", *names}


def test_a_pod_lost_in_mid_bind_rolls_back_only_those_that_were_bound():
    world = World(minimum=3, cpus=4)
    _, _, third = (world.add() for _ in range(3))
    world.step(), world.schedule(), world.step()
    world.bind(most=1)
    world.delete(third)
    assert world.settle() == []
    assert ["deletionTimestamp" in pod["metadata"] for pod in world.pods.values()] == [True, False]
    assert (world.record.status.phase, world.record.status.reason) == (Phase.STOPPING, "PodLost")


@pytest.mark.parametrize("started", [False, True])
def test_a_rejected_member_rolls_back_a_gang_only_if_it_has_not_started(started):
    world = World(minimum=2, cpus=4)
    first, second = world.add(), world.add()
    world.settle()
    if started:
        world.change(first, phase="Running"), world.change(second, phase="Running")
        world.settle()
        world.change(second, phase="Failed")
        second = world.add()
        assert len(world.settle()) == 2
    world.change(second, phase="Failed", reason="OutOfcpu")
    assert world.settle() == (["p1"] if started else [])
    assert world.record.request.avoid == ["node"]


def test_only_the_same_owners_successes_count_towards_the_minimum():
    world = World(minimum=2, cpus=4)
    for owner in ("yesterday", "yesterday"):
        world.change(world.add(owner=owner), phase="Succeeded")
    world.add(owner="today")
    assert world.settle() == []
    assert world.record.status.message == "It has 1 of the 2 pods that it needs."
    world.change(world.add(owner="today"), phase="Succeeded")
    assert len(world.settle()) == 1


@pytest.mark.parametrize("seed", range(12))
def test_whatever_an_owner_does_each_pod_is_charged_once_and_nothing_is_overcommitted(seed):
    dice, world = random.Random(seed), World(minimum=3, cpus=8)
    world.add()
    for _ in range(80):
        pods, roll = list(world.pods.values()), dice.random()
        pod = dice.choice(pods) if pods else world.add()
        if roll < 0.2:
            world.add(cpu=dice.choice([1, 2]))
        elif roll < 0.3 and "deletionTimestamp" in pod["metadata"]:
            del world.pods[pod["metadata"]["name"]]
        elif roll < 0.35:
            world.delete(pod)
        elif roll < 0.42 and "nodeName" in pod["spec"]:
            world.change(pod, phase="Failed")
        elif roll < 0.5:
            world.bind(most=1)
        elif roll < 0.7:
            world.schedule()
        else:
            world.step()
        world.now += 1
        assert _cpu_in_use(world) <= 8
    world.now += 60
    world.settle()
    world.sync()
    (node,) = world.mirror.core.nodes()
    assert int(node.allocated.get("cpu", 0)) == _cpu_in_use(world)
    assert not world.record.adoption.seats


def _cpu_in_use(world):
    return sum(
        int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
        for pod in world.pods.values()
        if "nodeName" in pod["spec"] and pod["status"]["phase"] != "Failed"
    )
