"""Each scenario gives the outcome in `scenarios/expected.yaml`."""

from pathlib import Path

import pytest
import yaml

from muster.manifests import read_paths
from scheduler.simulator import simulate, workload_of

SCENARIOS = Path(__file__).parent / "scenarios"
EXPECTED = yaml.safe_load((SCENARIOS / "expected.yaml").read_text())


@pytest.mark.parametrize("name", sorted(EXPECTED))
def test_scenario(name):
    bundle = read_paths([SCENARIOS / f"{name}.yaml"])
    result = simulate(workload_of(bundle.jobs, bundle.objects), until=1000)
    starts, running, evicted = {}, {job.name: 0 for job in bundle.jobs}, 0
    for event in result.events:
        pods = len(event["pods"])
        running[event["job"]] += pods if event["event"] == "start" else -pods
        evicted += pods if event["event"] == "preempt" else 0
        if event["event"] == "start":
            starts.setdefault(event["job"], event["time"])

    expected = EXPECTED[name]
    assert expected.get("starts", {}).items() <= starts.items()
    assert expected.get("running", {}).items() <= running.items()
    assert evicted == expected.get("evicted", 0)
    for job in expected.get("never", []):
        assert job not in starts
        assert any(character.isdigit() for character in result.waiting[job])
