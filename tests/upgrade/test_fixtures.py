"""What any release left in Temporal and Kubernetes must still work with this code."""

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory

from scheduler.records.reading import read_record
from tests.upgrade.archive import FIXTURES, label, load, recorded, this_release
from tests.upgrade.readings import known_part, reading
from tests.upgrade.replay import replay


def history_of(run):
    return WorkflowHistory.from_json(run["workflowId"], {"events": run["events"]})


@pytest.mark.parametrize("path", recorded("history-*"), ids=label)
async def test_a_recorded_history_replays(path):
    for run in load(path):
        await replay(history_of(run))


async def test_a_change_to_the_steps_would_be_noticed(monkeypatch):
    monkeypatch.setattr("workflows.batch_job.steps.running._LARGEST_LOCAL_BIND", 0)
    with pytest.raises(workflow.NondeterminismError):
        await replay(history_of(load(recorded("history-plain")[0])[0]))


@pytest.mark.parametrize("path", recorded("objects"), ids=label)
def test_recorded_objects_mean_what_they_meant(path):
    for entry in load(path):
        assert known_part(reading(entry["object"]), entry["reading"]) == entry["reading"]


def test_this_release_has_fixtures_of_every_state():
    folder = FIXTURES / this_release()
    assert folder.is_dir(), "run `make upgrade-fixtures`"
    assert len(load(folder / "history-sweep.json.xz")) > 1, "it continued as new"
    readings = [entry["reading"] for entry in load(folder / "objects.json.xz")]
    jobs = [read for read in readings if "allocation" in read]
    for state in ("offered", "active", "draining", "hold"):
        assert any(read["allocation"][state] for read in jobs), state
    assert all(any(r["charged"].values()) for r in jobs if r["allocation"]["active"])
    assert {read["mode"] for read in jobs} == {"muster", "native"}
    assert any(read.get("groups") for read in readings) and any("slot" in r for r in readings)


def test_no_job_of_the_first_release_yields_pods_before_its_gang_is_marked():
    objects = [entry["object"] for entry in load(FIXTURES / "0.1.0" / "objects.json.xz")]
    sweeps = [read_record(each) for each in objects if each["metadata"]["name"] == "sweep"]
    assert sweeps and all(record.core_gang.in_turn for record in sweeps)
