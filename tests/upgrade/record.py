"""Records this release's fixtures from the real stack. `make upgrade-fixtures` runs it."""

import asyncio
import json
import shutil
import socket
import tempfile
from pathlib import Path

from tests.adopt.conftest import Owners, template
from tests.support.batch import job, task
from tests.support.waiting import wait_for
from tests.upgrade.archive import FIXTURES, ROOT, save, this_release
from tests.upgrade.readings import reading
from workflows.common.calls import LONGEST_HISTORY

# Scripts are recorded, so they name no file: a first attempt waits until something stops it.
FIRST_ATTEMPT_WAITS = "[ $MUSTER_ATTEMPT != 1 ] || exec sleep 3600"
FIRST_ATTEMPT_FAILS = "echo attempt $MUSTER_ATTEMPT; [ $MUSTER_ATTEMPT != 1 ]"


def run_ordinary_jobs(batch):
    hook = {"command": ["true"]}
    batch.start(job("dependent", task("true"), dependsOn="done(plain) && exit(failed, 3)"))
    batch.start(job("plain", task("echo done > $MUSTER_TERMINATION_LOG", 3)))
    batch.start(job("retry", task(FIRST_ATTEMPT_FAILS, 2), maxRetry=1))
    batch.start(job("failed", task("echo broken; exit 3")))
    batch.start(job("hooks", task("true", 2), preExec=hook, postExec=hook))
    batch.start(job("limit", task(), runLimit="1s"))
    batch.start(job("refused", task(), queue="nowhere"))
    batch.start(job("cancel", task(replicas=2), queue="fair", group="research"))
    batch.until("cancel", "Running")
    batch.call("cancel", "cancel")

    batch.start(held := job("hold", task(FIRST_ATTEMPT_WAITS), hold=True))
    batch.until("hold", "Held")
    batch.start(held, "follower")
    batch.call("hold", "execute_update", "modify", {"priority": 3})
    batch.call("hold", "execute_update", "release")
    batch.until("hold", "Running")
    batch.call("hold", "signal", "hold")
    batch.until("hold", "Held")
    batch.call("hold", "signal", "release")


def run_preemptions(batch):
    batch.start(job("preempted", task(FIRST_ATTEMPT_WAITS, 3, "4")))
    batch.until("preempted", "Running")
    batch.start(job("preemptor", task("true", 1, "2"), priority=10))
    batch.result("preempted")
    batch.start(job("elastic", task(replicas=3, cpu="4"), minAvailable=1))
    wait_for(lambda: len(batch.running("elastic")) == 3)
    batch.start(job("shrinker", task("true", 1, "2"), priority=10))
    batch.result("shrinker")
    wait_for(lambda: len(batch.running("elastic")) == 3)
    batch.call("elastic", "signal", "cancel")


def run_adopted_gang(batch):
    size = {"lsf.ibm.com/minConcurrent": "2"}
    gang = Owners(batch, service=None).job("adopted", 2, template("sleep 1"), size)
    client, workflow_id = batch.temporal.client, batch.until(gang, "Succeeded")["workflowId"]
    run = batch.temporal.run(client.get_workflow_handle(workflow_id).describe())
    batch.handles["adopted"] = client.get_workflow_handle(workflow_id, run_id=run.run_id)


def run_sweep(batch):
    """Its fourth element waits until wake-ups have filled the first run's history."""
    script = (
        f"[ $MUSTER_INDEX != 1 ] || exit 5; [ $MUSTER_INDEX != 3 ] || {{ {FIRST_ATTEMPT_WAITS}; }}"
    )
    batch.start(job("sweep", task(script), sweep={"count": 8, "maxParallel": 2}, maxRetry=1))
    batch.until("sweep", pods={"total": 8, "running": 1, "succeeded": 6, "failed": 1})
    handle = batch.handles["sweep"]

    async def continued():
        run = await handle.describe()
        if run.run_id == handle.result_run_id and run.history_length <= LONGEST_HISTORY:
            await asyncio.gather(*(handle.signal("wake") for _ in range(200)))
        return run.run_id != handle.result_run_id

    wait_for(lambda: batch.temporal.run(continued()), 400)
    batch.call("sweep", "signal", "requeue")


def run_native_jobs(batch):
    batch.start(job("native", task("true", 2)))
    batch.start(job("native-retry", task(FIRST_ATTEMPT_FAILS, 2), maxRetry=1))


def await_all(batch):
    for name in batch.handles:
        wait_for(lambda name=name: batch.call(name, "describe").close_time, what=f"{name} to end")


def histories(batch, handle):
    """Every run, with nothing that names this machine."""
    run_id = handle.result_run_id
    while run_id:
        run = batch.temporal.client.get_workflow_handle(handle.id, run_id=run_id)
        history = batch.temporal.run(run.fetch_history())
        for event in history.events:
            _scrub(event)
            _require_anonymous(event.SerializeToString().decode(errors="replace"))
        yield {"workflowId": handle.id, **history.to_json_dict()}
        continued = history.events[-1].workflow_execution_continued_as_new_event_attributes
        run_id = continued.new_execution_run_id


def _scrub(message):
    for field, value in message.ListFields():
        if field.name in ("identity", "stack_trace"):
            message.ClearField(field.name)
        elif field.name == "task_queue":
            value.name = "muster"  # A sticky queue is named after its worker.
        elif hasattr(value, "ListFields"):
            _scrub(value)


def _require_anonymous(text):
    for private in (ROOT, Path.home(), tempfile.gettempdir()):
        assert f"{private}/" not in text
    assert f"@{socket.gethostname()}" not in text


def versions(kube, kind, namespace, since):
    """Every version that the API server has had of these objects, oldest first."""
    watch = {"watch": "true", "resourceVersion": since, "timeoutSeconds": 1}
    lines = kube.http.get(kube.path(kind, None, namespace), params=watch).text.splitlines()
    events = [json.loads(line) for line in lines]
    assert "ERROR" not in {event["type"] for event in events}, events[-1]
    return [event["object"] for event in events]


def test_record(batch, kube, service, cluster_object):
    fair = {"annotations": {"muster.sh/fair-share": "group"}}
    cluster_object("scheduling.volcano.sh/v1beta1", "Queue", "fair", fair, spec={})
    objects = []
    for run in (run_ordinary_jobs, run_preemptions, run_adopted_gang, run_sweep, run_native_jobs):
        since = kube.request("GET", kube.path("PodGroup"))["metadata"]["resourceVersion"]
        if run is run_native_jobs:
            usage = wait_for(lambda: _usage(kube))
            service.stop()
            service.start(ENABLE_VOLCANO_SCHEDULER="false")
        run(batch)
        await_all(batch)
        objects += versions(kube, "PodGroup", batch.namespace, since)
    objects += [*kube.list("Pod", batch.namespace, labels="muster.sh/index"), usage]
    for obj in objects:
        obj.setdefault("kind", "Pod")
        obj["metadata"].pop("managedFields", None)
    _require_anonymous(json.dumps(objects))
    runs = {name: list(histories(batch, handle)) for name, handle in batch.handles.items()}
    stored = [{"object": obj, "reading": reading(obj)} for obj in objects]

    folder = FIXTURES / this_release()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    save(folder, "objects", stored)
    for name, history in runs.items():
        save(folder, f"history-{name}", history)


def _usage(kube):
    stored = kube.get("ConfigMap", "muster-usage", "muster-system")
    return stored if stored and json.loads(stored["data"]["usage"])["groups"] else None
