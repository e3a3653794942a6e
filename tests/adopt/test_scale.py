"""Many adopted pods at once, served by two replicas."""

import pytest

from tests.adopt.conftest import template
from tests.support.service import Replica

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


def test_two_replicas_serve_waves_of_lone_pods_and_large_gangs(sandbox, batch, owners, queue):
    name = queue(capability={"cpu": "2"})
    marks = {"volcano.sh/queue-name": name}

    def succeeded():
        return sum(pod["status"]["phase"] == "Succeeded" for pod in owners.pods())

    second = Replica(sandbox, "second").start()
    try:
        owners.job("singles", 15, template("true", "50m"), marks, completions=45)
        size = {"lsf.ibm.com/minConcurrent": "66"}
        gangs = [owners.job(f"g{n}", 66, template("true", "20m"), marks | size) for n in (1, 2)]
        while (done := succeeded()) < 45 + 2 * 66:
            owners.until(lambda done=done: succeeded() > done)
        assert [batch.until(gang, "Succeeded")["attempts"] for gang in gangs] == [1, 1]
        owners.until(lambda: owners.allocated(name) == ("0", 0))
        assert "Traceback" not in second.log_tail()
    finally:
        second.stop()
