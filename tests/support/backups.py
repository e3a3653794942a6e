"""The runbook's backups and restores, on a sandbox."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from tests.support.service import ROOT
from tests.support.waiting import wait_for

CONTROL_PLANE = ("kube-controller-manager", "kube-scheduler", "kube-apiserver", "etcd")


def back_up_temporal(sandbox):
    backup = sandbox.directory / "temporal" / f"backup-{uuid.uuid4().hex[:8]}"
    live = sqlite3.connect(sandbox.directory / "temporal" / "temporal.db")
    with closing(live), closing(sqlite3.connect(backup)) as copy:
        live.backup(copy)
    return backup


def restore_temporal(sandbox, backup=None):
    """Without a backup, it comes back empty."""
    with _stopped(sandbox, ["temporal"]):
        for file in (sandbox.directory / "temporal").glob("temporal.db*"):
            file.unlink()
        if backup:
            backup.rename(sandbox.directory / "temporal" / "temporal.db")


def back_up_etcd(sandbox):
    name = f"backup-{uuid.uuid4().hex[:8]}"
    _etcdctl(sandbox, "--endpoints=unix://client:0", "snapshot", "save", name)
    return name


def restore_etcd(sandbox, backup, while_down=lambda: None):
    """It does not bump the revision, so versions go backwards: the hardest case."""
    peer = "unix://peer:0"
    with _stopped(sandbox, CONTROL_PLANE):
        shutil.rmtree(sandbox.directory / "etcd" / "data")
        cluster = [f"--initial-cluster=default={peer}", f"--initial-advertise-peer-urls={peer}"]
        _etcdctl(sandbox, "snapshot", "restore", backup, "--data-dir=data", *cluster)
        while_down()


@contextmanager
def outdating(rig):
    """Ends once Muster has counted the changes made within it, which takes it a few seconds."""

    def count():
        mark = rig.kube.get("ConfigMap", "muster-mark", "muster-system")
        return json.loads(mark["data"]["mark"])["count"]

    seen = set(wait_for(lambda: [count()]))
    yield

    def counted():
        # The second copy is written last, and an idle Muster writes neither.
        # Changes count, not their size: after a restore of etcd, the first only catches up.
        seen.add(count())
        if not (done := len(seen) > 2):
            for group in rig.kube.list("PodGroup")[:1]:
                touch = {"metadata": {"annotations": {"touched": uuid.uuid4().hex}}}
                where = group["metadata"]["name"], group["metadata"]["namespace"]
                rig.kube.http.patch(
                    rig.kube.path("PodGroup", *where),
                    json=touch,
                    headers={"Content-Type": "application/merge-patch+json"},
                )
        return done

    wait_for(counted, explain=rig.log_tail)


def muster(sandbox, *arguments, **env):
    """Runs an operator's command."""
    return subprocess.run(
        [sys.executable, "-m", "orchestrator", *arguments],
        env={**os.environ, **sandbox.env, "PYTHONPATH": str(ROOT), **env},
        capture_output=True,
        text=True,
        timeout=120,
    )


def reset_points(batch, name):
    done = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    return [event.event_id for event in batch.history(name).events if event.event_type == done]


def reset(batch, name, event_id, run_id=""):
    """As `temporal workflow reset` does. Returns the new run's id."""
    client, workflow_id = batch.temporal.client, f"{batch.namespace}/{name}"
    request = ResetWorkflowExecutionRequest(
        namespace=client.namespace,
        workflow_execution=WorkflowExecution(workflow_id=workflow_id, run_id=run_id),
        workflow_task_finish_event_id=event_id,
        reason="a test",
        request_id=uuid.uuid4().hex,
    )
    batch.handles[name] = client.get_workflow_handle(workflow_id)
    return batch.temporal.run(client.workflow_service.reset_workflow_execution(request)).run_id


@contextmanager
def _stopped(sandbox, components):
    for name in components:
        sandbox.stop_component(name, kill=True)
    try:
        yield
    finally:
        for name in reversed(components):
            sandbox.start_component(name)


def _etcdctl(sandbox, *arguments):
    command = [sandbox.programs["etcd"].with_name("etcdctl"), *arguments]
    done = subprocess.run(command, cwd=sandbox.directory / "etcd", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
