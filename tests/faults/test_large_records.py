"""A job's checkpoint and status fit its record, or make way for what must be stored."""

import itertools
import random

import pytest

from activities.payloads import Checkpoint
from muster.models.status import JobStatus, Phase
from scheduler.compression import pack, unpack
from scheduler.core.model.plan import Place, Slot
from scheduler.live.quarantine import Operation, Quarantine, Restrictions
from scheduler.records.allocation import Allocation
from scheduler.records.fitting import MOST_BYTES, RESERVE_BYTES, fitted, size_of
from scheduler.records.record import ALLOCATION, CHECKPOINT, GANG, JOB_SPEC, STATUS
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


def test_the_largest_gang_fits_on_5000_nodes_whatever_its_status_holds():
    chance = random.Random(1)
    nodes = [f"gke-research-pool-a-1a2b3c4d-{chance.randbytes(4).hex()}" for _ in range(5000)] * 2
    chance.shuffle(nodes)
    places = {Slot("main", number): Place(node) for number, node in enumerate(nodes)}
    status = JobStatus(name="a", namespace="b", phase=Phase.RUNNING, attempts=3)
    status.warnings = [chance.randbytes(500).hex() for _ in range(100)]
    status.failed_indexes = ",".join(map(str, sorted(chance.sample(range(100_000), 6500))))
    record = {GANG: "x" * 48 * 1024, JOB_SPEC: "x" * 8192, CHECKPOINT: "x" * 96 * 1024}
    record |= {ALLOCATION: pack(Allocation(active=places)), STATUS: pack(status)}
    record |= fitted(record, MOST_BYTES - RESERVE_BYTES)
    assert size_of(record) <= MOST_BYTES - RESERVE_BYTES
    short = JobStatus.model_validate_json(unpack(record[STATUS]))
    assert (short.phase, short.attempts) == (Phase.RUNNING, 3) and "shortened" in short.warnings[-1]


def test_a_job_that_cannot_grow_keeps_its_slots_and_stops_no_neighbour():
    quarantine = Quarantine(lambda namespace: None)
    for name in "abcd":
        quarantine.refuse(f"lab/{name}", Operation.GROW, "too large")
    assert quarantine.restrictions("lab/a") == Restrictions(may_start=False)
    assert quarantine.restrictions("lab/other") == Restrictions()


def test_an_offer_is_halved_down_to_one_new_slot():
    slots = [Slot("main", number) for number in range(6)]
    earlier = Allocation(offered={slots[5]: Place("a")})
    half = earlier.with_offer(dict.fromkeys(slots[:5], Place("b")), 0).with_half_offered(earlier)
    assert half.offered == {slots[0]: Place("b"), slots[1]: Place("b"), slots[5]: Place("a")}
    one = half.with_half_offered(earlier)
    assert sorted(one.offered) == [slots[0], slots[5]] and one.with_half_offered(earlier) is None


def fill(batch, name, spare=0):
    """Stands for an allocation of thousands of pods."""
    marks = batch.kube.get("PodGroup", name, batch.namespace)["metadata"]["annotations"]
    text = "x" * (MOST_BYTES - spare - size_of(marks | {"padding": ""}))
    change = {"metadata": {"annotations": {"padding": text}}}
    batch.kube.patch("PodGroup", name, change, batch.namespace)


def test_a_job_whose_grant_cannot_be_stored_fails_and_holds_no_other_up(batch):
    batch.start(job("full", task("true"), hold=True))
    batch.until("full", "Held")
    fill(batch, "full", spare=RESERVE_BYTES // 2)
    batch.call("full", "signal", "release")
    status = batch.failure("full")
    assert (status["reason"], status.get("attempts", 0)) == ("RecordTooLarge", 0)
    batch.start(job("next", task("true")))
    assert batch.result("next")["phase"] == "Succeeded"


def test_a_full_record_gives_up_its_checkpoint_then_details_and_the_job_ends(batch, tmp_path):
    def warn(count):
        for _ in range(count):
            batch.call("full", "signal", f"no-such-signal-{next(numbers)}")

    numbers = itertools.count()
    script = f"until [ -e {tmp_path}/$MUSTER_INDEX ]; do sleep 0.05; done"
    (tmp_path / "0").touch()
    batch.start(job("full", task(script), sweep={"count": 3}))
    warn(30)
    batch.until("full", pods={"total": 3, "running": 2, "succeeded": 1})
    wait_for(lambda: len(batch.status("full")["warnings"]) == 30)
    fill(batch, "full")
    warn(1)
    wait_for(lambda: len(batch.status("full")["warnings"]) == 31)
    group = batch.kube.get("PodGroup", "full", batch.namespace)
    assert group["metadata"]["annotations"][CHECKPOINT] == ""
    fill(batch, "full")
    warn(1)
    wait_for(lambda: "shortened" in batch.status("full")["warnings"][-1])
    (tmp_path / "1").touch(), (tmp_path / "2").touch()
    assert batch.result("full")["pods"]["succeeded"] == 3
    assert batch.status("full")["phase"] == "Succeeded"
