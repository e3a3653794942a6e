"""Sweeps, profiles and notices on the real stack."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.batch import job, task
from tests.support.waiting import wait_for


def test_a_sweep_caps_concurrency_survives_failures_and_continues_as_new(
    batch, gate, tmp_path_factory
):
    tmp_path = tmp_path_factory.mktemp("running")
    script = f"""
        mkdir {tmp_path}/$MUSTER_INDEX; echo $MUSTER_INDEX >> {tmp_path}.runs
        [ $(ls {tmp_path} | wc -l) -le 3 ] || touch {tmp_path}.crowded
        [ $MUSTER_INDEX -lt 6 ] || {gate.script}
        rmdir {tmp_path}/$MUSTER_INDEX
        [ $MUSTER_INDEX = 4 ] && echo diverged && exit 5
        echo $rate > $MUSTER_TERMINATION_LOG
    """
    sweep = {"parameters": {"rate": [f"0.{n}" for n in range(12)]}, "maxParallel": 3}
    batch.start(job("sweep", task(script), sweep=sweep, maxRetry=1))
    wait_for(lambda: (tmp_path / "8").exists())
    first_run = batch.handles["sweep"].result_run_id

    async def burst():
        await asyncio.gather(*(batch.handles["sweep"].signal("wake") for _ in range(50)))

    def continued():
        """Wake-ups may come at any rate, so a burst of them is a fair way to fill the history."""
        batch.temporal.run(burst())
        return batch.call("sweep", "describe").run_id != first_run

    wait_for(continued)
    gate.open()
    status = batch.failure("sweep")
    assert status["pods"] == {"total": 12, "running": 0, "succeeded": 11, "failed": 1}
    assert (status["failedIndexes"], status["failure"]["logTail"]) == ("4", "diverged\n")
    assert status["results"][7]["message"] == "0.7\n"
    runs = sorted(map(int, tmp_path.with_suffix(".runs").read_text().split()))
    assert runs == sorted([*range(12), 4]) and not tmp_path.with_suffix(".crowded").exists()


def test_a_preempted_sweep_keeps_its_finished_elements(batch, gate, tmp_path):
    script = f"[ $MUSTER_INDEX -lt 3 ] || {gate.script}; echo $MUSTER_INDEX >> {tmp_path}/runs"
    batch.start(job("sweep", task(script, cpu="4"), sweep={"count": 6}))
    batch.until("sweep", pods={"total": 6, "running": 3, "succeeded": 3})
    batch.start(job("urgent", task("true", 3, "4"), priority=1))
    batch.result("urgent")
    gate.open()
    assert batch.result("sweep")["preemptions"] == 1
    assert sorted((tmp_path / "runs").read_text().split()) == list("012345")


def test_notices_reach_the_operators_webhook(batch, service):
    notices = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with service.reconfigured(MUSTER_NOTIFY_URL=f"http://127.0.0.1:{server.server_port}"):
            notify = {"onStart": True, "onEnd": True, "recipient": "team-a"}
            batch.start(job("noticed", task("true"), notify=notify))
            batch.result("noticed")
        server.shutdown()
    assert sorted((n["event"], n["recipient"], n["status"]["phase"]) for n in notices) == [
        ("end", "team-a", "Succeeded"),
        ("start", "team-a", "Running"),
    ]
