"""A job that reports a checkpoint has less to lose, and is evicted first."""

import pytest

from muster import Client
from muster.errors import JobConflict
from tests.support.batch import FOREVER, job, task


def test_the_job_that_has_saved_its_work_makes_way(batch, queue, service):
    capped = queue(capability={"cpu": "200m"})
    for name in ("older", "younger"):
        batch.start(job(name, task(FOREVER, cpu="100m"), queue=capped))
        batch.until(name, "Running")
    with Client(service.url, service.token, namespace=batch.namespace) as client:
        client.checkpoint("older")
        batch.start(job("urgent", task(FOREVER, cpu="100m"), queue=capped, priority=9))
        batch.until("urgent", "Running")
        batch.until("older", "Queued")
        assert client.status("younger").phase == "Running"
        with pytest.raises(JobConflict, match="no work to save"):
            client.checkpoint("older")
