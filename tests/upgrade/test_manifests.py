"""A workflow reads its manifest again at each replay, and must get the job that it first got."""

import base64
import json

import pytest
from temporalio.client import WorkflowHistory

from activities.validation.validator import spec_hash
from muster.manifests import read_job
from tests.formats.builders import batch, child, jobset, task, template, training, volcano
from tests.upgrade.archive import load, recorded
from tests.upgrade.replay import replay

IN_PLACE = template({"restartPolicy": "OnFailure"})
IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
MANIFESTS = {
    "volcano": volcano(
        task(replicas=2, partitionPolicy={"totalPartitions": 2, "partitionSize": 1})
    ),
    "work queue": batch(parallelism=2, podFailurePolicy=IGNORE),
    "in place": batch(template=IN_PLACE, backoffLimit=0),
    "per index": batch(completionMode="Indexed", backoffLimitPerIndex=1, backoffLimit=4),
    "jobset": jobset(child("a", 2, backoffLimit=2), failurePolicy={"maxRestarts": 1}),
    "tf": training("TFJob", {"Worker": 2}, enableDynamicWorker=True, runPolicy={"backoffLimit": 2}),
    "mpi": training("MPIJob", {"Launcher": 1, "Worker": 2}, "v2beta1"),
}
HASHES = {
    "volcano": "50eb52a76bcf0b57b871f602dd9b8e51",
    "work queue": "36c963e446de9bed421ed1af1b8bc7f7",
    "in place": "ff1f651a2f0161f8193a01e80b543e65",
    "per index": "0ab727c4613211928b01465a26ac7529",
    "jobset": "02f38424e1dd416b5b327cc3845f9ae0",
    "tf": "002179248e18096967f6d6222f4540b9",
    "mpi": "aa0f8a6967ac20817364390ee746e8ad",
}
"""From release 0.1. A job's record has the hash, and `bind` takes no other spec."""


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_legacy_reading_gives_the_spec_that_was_accepted(name):
    assert spec_hash(read_job(MANIFESTS[name], suffix="", legacy=True)[0]) == HASHES[name]


async def test_a_volcano_job_in_flight_keeps_the_retry_that_it_would_not_get_today():
    [run] = load(recorded("history-retry")[0])
    [payload] = run["events"][0]["workflowExecutionStartedEventAttributes"]["input"]["payloads"]
    job = json.loads(base64.b64decode(payload["data"]))
    manifest = volcano(
        *job["tasks"],
        metadata={"name": job["name"], "namespace": job["namespace"]},
        maxRetry=job["maxRetry"],
        policies=[{"event": "PodFailed", "action": "RestartJob"}],
    )
    assert read_job(manifest, suffix="")[0].max_retry == 0
    payload["data"] = base64.b64encode(json.dumps(manifest).encode()).decode()
    await replay(WorkflowHistory.from_json(run["workflowId"], {"events": run["events"]}))
