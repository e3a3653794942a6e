"""What a pod's last save does to its fate, with statuses as a kubelet writes them."""

from datetime import datetime
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from activities.archive.files.unsaved import UnsavedPods
from activities.pods.observations import observe
from muster.files import agent, hooks
from muster.files.outcomes import SAVE_DELAYED, SAVE_IN_DOUBT, SAVE_RESUMED
from orchestrator.controllers import pod_janitor
from orchestrator.controllers.last_saves import ending_of
from scheduler.protocol import Fate
from scheduler.records.pods import ROUND, SLOT, read_job_pod

RUNNING = {"running": {}}


def ended(code, second=50, **more):
    reason = "Error" if code else "Completed"
    end = {"exitCode": code, "reason": reason, "finishedAt": f"2030-01-01T00:00:{second}Z"}
    return {"terminated": end | more}


def pod_with(phase, main, keeper, policy="Never", holder=RUNNING, **status):
    owner = {"kind": "PodGroup", "name": "job", "uid": "group"}
    marks = {"annotations": {ROUND: "1", SLOT: "main/0"}, "ownerReferences": [owner]}
    spec = {"restartPolicy": policy, "activeDeadlineSeconds": 55, "containers": [{"name": "main"}]}
    spec["initContainers"] = [{"name": "muster-keep", "restartPolicy": "Always"}]
    status |= {
        "phase": phase,
        "startTime": "2030-01-01T00:00:00Z",
        "containerStatuses": [
            {"name": "main", "state": main},
            {"name": "muster-hold", "state": holder},
        ],
        "initContainerStatuses": [{"name": "muster-keep", "state": keeper}],
    }
    metadata = {"name": "pod", "namespace": "a", "uid": "pod", **marks}
    return read_job_pod({"metadata": metadata, "spec": spec, "status": status})


def seen(*states, **status):
    return observe(pod_with(*states, **status))


def test_a_pod_is_saving_once_its_program_will_not_run_again():
    assert seen("Running", ended(0), RUNNING).saving and seen("Running", ended(1), RUNNING).saving
    assert not seen("Running", RUNNING, RUNNING).saving
    assert not seen("Running", ended(1), RUNNING, "OnFailure").saving


@pytest.mark.parametrize(
    ("main", "keeper", "fate"),
    [
        (ended(0), ended(0, 59), Fate.SUCCEEDED),
        (ended(0, 56), ended(0, 59), Fate.FAILED),
        (ended(1), ended(0, 59), Fate.FAILED),
        (ended(0), ended(137, 59), Fate.FAILED),
        (ended(0), ended(0, 59, message=SAVE_IN_DOUBT), Fate.FAILED),
    ],
)
def test_only_the_program_must_meet_the_kubelets_deadline(main, keeper, fate):
    assert seen("Failed", main, keeper, reason="DeadlineExceeded").fate is fate


def test_a_failed_save_fails_the_pod_but_hides_no_failure_of_the_program():
    pod = seen("Succeeded", ended(0), ended(74, message="earlier\nmuster: no room\n"))
    assert (pod.fate, pod.problem) == (Fate.FAILED, "ArtifactsNotSaved")
    assert pod.message == "muster: no room"
    pod = seen("Failed", ended(3), ended(137))
    assert (pod.exit_codes, pod.message) == ({"main": 3}, "Its artifacts were not saved.")
    unknown = ended(137, reason="ContainerStatusUnknown")
    assert seen("Succeeded", ended(0), unknown).fate is Fate.SUCCEEDED


def test_an_outage_of_the_archive_fails_no_pod_but_a_refusal_after_one_does():
    log = f"muster: {SAVE_DELAYED}\nmuster: more\n"
    assert seen("Succeeded", ended(0), ended(137, message=log)).fate is Fate.SUCCEEDED
    assert seen("Succeeded", ended(0), ended(74, message=log)).fate is Fate.FAILED


def test_an_outage_that_is_over_excuses_nothing():
    over = f"muster: {SAVE_DELAYED}\nmuster: {SAVE_RESUMED}\n"
    assert seen("Succeeded", ended(0), ended(137, message=over)).fate is Fate.FAILED
    again = f"{over}muster: {SAVE_DELAYED}\n"
    assert seen("Succeeded", ended(0), ended(137, message=again)).fate is Fate.SUCCEEDED


def test_a_save_that_was_lost_before_the_replica_started_is_noticed():
    listed = [pod_with("Succeeded", ended(0), ended(137, message=SAVE_DELAYED))]
    unsaved = UnsavedPods(SimpleNamespace(observers=[], all_pods=lambda: listed))
    assert unsaved.first_of("group", 1) == "pod"


def test_the_container_that_waits_for_the_save_decides_nothing():
    pod = seen("Failed", ended(0), ended(0), holder=ended(137))
    assert (pod.fate, pod.exit_codes) == (Fate.SUCCEEDED, {"main": 0})
    doubting = ended(0, message=SAVE_IN_DOUBT)
    assert seen("Failed", ended(0), doubting, holder=ended(137)).problem == "ArtifactsNotSaved"
    assert seen("Failed", ended(3), doubting, holder=ended(0)).message is None
    assert seen("Failed", ended(3), ended(0), holder=ended(0)).exit_codes == {"main": 3}


@pytest.mark.parametrize(
    ("states", "told"),
    [
        ([ended(0)], "succeeded 1893456050"),
        ([ended(0, 10), ended(1)], "failed 1893456050"),
        ([ended(137), RUNNING, ended(0)], "running\nkilled 1893456050"),
        ([ended(143)], "failed 1893456050"),
        ([ended(1, 10), ended(139)], "killed 1893456050\nfailed 1893456010"),
        ([ended(1, reason="OOMKilled")], "killed 1893456050"),
    ],
)
def test_the_sidecar_is_told_each_bad_end_and_the_worst_first(states, told):
    assert ending_of([state.get("terminated", {}) for state in states]) == told


@pytest.mark.parametrize(("problem", "deadlines"), [("", [160]), ("it is down", [])])
async def test_only_an_outage_keeps_a_saving_pod_past_the_run_limit(
    monkeypatch, problem, deadlines
):
    pod = pod_with("Running", ended(0), RUNNING)
    record = Mock(finished=False, fault=None, request=Mock(round=1))
    record.status = Mock(run_limit=55, started_at=None)
    view = Mock(jobs={pod.job: record}, live_pods_of=lambda _: {pod.name: pod})
    view.obstacle.return_value = None
    context = Mock(view=view, archive=Mock(problems=lambda: {"store": problem}))
    now = datetime.fromisoformat(pod.raw["status"]["startTime"]).timestamp() + 100
    monkeypatch.setattr(pod_janitor, "time", Mock(time=lambda: now))
    monkeypatch.setattr(pod_janitor, "with_deadline", with_deadline := AsyncMock())
    await pod_janitor.PodJanitor(context, None)._tidy(pod.job)
    assert [call.args[-1] for call in with_deadline.await_args_list] == deadlines


def test_a_fetch_that_a_reboot_repeats_leaves_the_pods_files_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(agent, "signal", Mock())
    monkeypatch.setattr(agent.os, "umask", Mock())
    plan = b'{"items": [], "own": "", "follower": false}'
    agent.fetch(server := Mock(**{"post.return_value": plan}), tmp_path, tmp_path)
    (tmp_path / hooks.STOPPING).touch()
    agent.fetch(server, tmp_path, tmp_path)
    assert server.post.call_count == 1 and not (tmp_path / hooks.STOPPING).exists()
    (tmp_path / "inherited").write_bytes(b"")  # As after a power cut.
    agent.fetch(server, tmp_path, tmp_path)
    assert server.post.call_count == 2
