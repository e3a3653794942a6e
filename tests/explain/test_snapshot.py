"""A snapshot resumes in the simulator with the same charges."""

from muster.models.job import Job
from orchestrator.backend.advice.snapshot import simulator_input
from tests.core.builders import Outcome, job, node, queue, quota
from tests.support.adopted import World


def test_an_adopted_gang_counts_once_against_its_quota():
    world = World(minimum=2, cpus=8)
    objects = [node("node", 8), queue("default"), quota({"cpu": "3"}, "ns")]
    world.mirror.update([(obj, False) for obj in objects], [])
    world.add(), world.add()
    assert world.settle() == ["p1", "p2"]

    items = simulator_input(world.mirror.core.snapshot(world.now), [world.record])["items"]
    items = [item if "kind" in item else Job.model_validate(item) for item in items]
    outcome = Outcome(*items, job("third", namespace="ns"), job("fourth", namespace="ns", at=1))
    assert outcome.running == {"gang": 2, "third": 1}
