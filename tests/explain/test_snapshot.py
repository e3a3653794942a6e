"""A snapshot resumes in the simulator with the same charges and settings."""

import json

import pytest

from muster.errors import InvalidJob
from muster.manifests import read_bytes
from muster.models.job import Job
from orchestrator.backend.advice.snapshot import simulator_input
from orchestrator.settings import Settings
from orchestrator.watching import core_settings
from scheduler.core.placement import WorkloadMixState
from scheduler.simulator import simulate, workload_of
from scheduler.simulator.workload import config_map
from tests.core.builders import Core, Outcome, job, node, queue, quota
from tests.placement import builders as placed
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


def test_every_setting_that_decides_schedules_reaches_the_simulator():
    given = Settings(score="spread", order="fifo", topology_levels="rack,zone", reserve_after="5s")
    items = simulator_input(Core().snapshot(0), [], core_settings(given))["items"]
    config = (
        workload_of([], read_bytes(json.dumps(items[0]).encode(), "it").objects).settings().config()
    )
    assert (config.default_order, config.reserve_after) == ("fifo", 5)
    assert (config.placement.levels, config.placement.gates_lift) == (("rack", "zone"), True)
    assert [score.name for score in config.placement.scores] == ["spread"]


def test_a_misspelt_setting_is_refused():
    with pytest.raises(InvalidJob, match="ConfigMap muster-settings: scor"):
        simulate(workload_of([], [config_map("muster-settings", settings='{"scor": "spread"}')]))


def test_a_snapshot_places_gpu_pods_by_the_mix_that_the_service_had_learnt():
    cluster = [placed.node("a", 4, gpus=1), placed.node("b", 16, gpus=1)]
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    core = Core(*cluster, placed.job("past", 50, cpu=1, gpu=0.25, **tolerant))
    core.remove_job("default/past")
    core.add(placed.job("big", 50, cpu=14, gpu=1))
    core.remove_job("default/big")
    snapshot = core.snapshot(0)
    assert WorkloadMixState.from_text(snapshot.workload_mix.to_text()) == snapshot.workload_mix
    new = placed.job("new", cpu=4)
    core.add(new)
    assert Outcome(*simulator_input(snapshot, [])["items"], new).nodes == core.grants()
    assert Outcome(*cluster, new).nodes["new"] != [
        at.node for at in core.standing("default/new").members.values()
    ]
