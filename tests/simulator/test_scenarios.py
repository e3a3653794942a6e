"""Each scenario gives the outcome in the `expected.yaml` of its folder."""

from pathlib import Path

import pytest
import yaml

from muster.manifests import read_paths
from scheduler.simulator import simulate, workload_of

SCENARIOS = Path(__file__).parent / "scenarios"
EXPECTED = {
    path.parent / f"{name}.yaml": outcome
    for path in SCENARIOS.rglob("expected.yaml")
    for name, outcome in yaml.safe_load(path.read_text()).items()
}


def test_every_scenario_has_an_outcome():
    assert {path for path in SCENARIOS.rglob("*.yaml") if path.stem != "expected"} == set(EXPECTED)


@pytest.mark.parametrize("path", sorted(EXPECTED), ids=lambda path: path.stem)
def test_scenario(path):
    bundle = read_paths([path])
    result = simulate(workload_of(bundle.jobs, bundle.objects), until=1000)
    starts, evicted = {}, 0
    running, nodes = ({job.name: set() for job in bundle.jobs} for _ in range(2))
    for event in result.events:
        job, pods = event["job"], event["pods"]
        if event["event"] == "start":
            starts.setdefault(job, event["time"])
            running[job].update(pods)
            nodes[job].update(pods.values())
        else:
            running[job].difference_update(pods)
            evicted += len(pods) if event["event"] == "preempt" else 0

    expected = EXPECTED[path]
    assert expected.get("starts", {}).items() <= starts.items()
    assert all(starts[job] <= latest for job, latest in expected.get("startsBy", {}).items())
    assert expected.get("running", {}).items() <= {j: len(p) for j, p in running.items()}.items()
    assert all(running[job] >= set(pods) for job, pods in expected.get("pods", {}).items())
    assert all(nodes[job] == set(names) for job, names in expected.get("nodes", {}).items())
    assert evicted == expected.get("evicted", 0)
    for job in expected.get("never", []):
        assert job not in starts
        assert any(character.isdigit() for character in result.waiting[job])
