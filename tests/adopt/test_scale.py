"""Many adopted pods at once, served by two replicas."""

import pytest

from tests.adopt.conftest import template
from tests.support.service import Replica

pytestmark = pytest.mark.long


def test_two_replicas_serve_waves_of_lone_pods_and_large_gangs(sandbox, batch, owners, queue):
    name = queue(capability={"cpu": "2"})
    marks = {"volcano.sh/queue-name": name}
    second = Replica(sandbox, "second").start()
    try:
        owners.job("singles", 30, template("true", "50m"), marks, completions=90)
        size = {"lsf.ibm.com/minConcurrent": "70"}
        gangs = [owners.job(f"g{n}", 70, template("true", "20m"), marks | size) for n in (1, 2)]
        for job, pods in (("singles", 90), ("g1", 70), ("g2", 70)):
            owners.until(
                lambda job=job, n=pods: owners.get("Job.batch", job)["status"]["succeeded"] == n
            )
        assert [batch.until(gang, "Succeeded")["attempts"] for gang in gangs] == [1, 1]
        owners.until(lambda: owners.allocated(name) == ("0", 0))
        assert "Traceback" not in second.log_tail()
    finally:
        second.stop()
