"""A job's checkpoint fits its record, or makes way for what must be stored."""

import random

import pytest

from activities.payloads import Checkpoint
from muster.models.status import JobStatus, Phase
from scheduler.compression import unpack
from tests.support.batch import job, task
from tests.support.waiting import wait_for
from workflows.batch_job.checkpoint import checkpoint_of
from workflows.batch_job.state import TaskProgress, WorkflowState


@pytest.mark.parametrize("failing", [0, 0.1, 0.5])
def test_the_largest_sweep_keeps_its_progress_whichever_elements_fail(failing):
    chance = random.Random(1)
    failed = {index for index in range(100_000) if chance.random() < failing}
    progress = TaskProgress(succeeded=set(range(100_000)) - failed, failed=failed)
    state = WorkflowState(status=JobStatus(name="a", namespace="b", phase=Phase.RUNNING))
    state.tally.tasks["main"] = progress
    kept = Checkpoint.model_validate_json(unpack(checkpoint_of(state))).tasks["main"]
    assert (kept.succeeded, kept.failed) == (progress.succeeded, failed)


def test_a_full_record_gives_up_its_checkpoint_and_the_job_goes_on(batch, kube, tmp_path):
    def marks():
        return kube.get("PodGroup", "full", batch.namespace)["metadata"]["annotations"]

    def pad(text):
        change = {"metadata": {"annotations": {"padding": text}}}
        kube.patch("PodGroup", "full", change, batch.namespace)

    script = f"until [ -e {tmp_path}/$MUSTER_INDEX ]; do sleep 0.05; done"
    (tmp_path / "0").touch()
    batch.start(job("full", task(script), sweep={"count": 3}))
    batch.until("full", pods={"total": 3, "running": 2, "succeeded": 1})
    used = sum(len(name) + len(text) for name, text in marks().items()) + len("padding")
    pad("x" * (256 * 1024 - used))
    batch.call("full", "signal", "no-such-signal")
    wait_for(lambda: batch.status("full").get("warnings"))
    assert marks()["muster.sh/checkpoint"] == ""
    pad(None)
    (tmp_path / "1").touch(), (tmp_path / "2").touch()
    assert batch.result("full")["pods"]["succeeded"] == 3
