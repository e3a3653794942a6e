"""Drives jobs through Temporal alone, as any caller can, and watches them through Kubernetes."""

import asyncio
import json
import threading
import uuid
from contextlib import suppress

import pytest
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError

from scheduler.compression import unpack
from tests.support.waiting import wait_for

QUEUE = "Queue.scheduling.volcano.sh"
FOREVER = "exec sleep 3600"


def task(script=FOREVER, replicas=1, cpu="100m", name="main", grace=1, spec=None, **fields):
    container = {
        "name": "main",
        "image": "busybox",
        "command": ["sh", "-c", script],
        "resources": {"requests": {"cpu": cpu}},
    }
    pod = {"containers": [container], "terminationGracePeriodSeconds": grace, **(spec or {})}
    return {"name": name, "replicas": replicas, "template": {"spec": pod}, **fields}


def job(name, *tasks, **fields):
    return {"name": name, "tasks": list(tasks) or [task()], **fields}


class Temporal:
    """A plain client, with the SDK's default converter, for synchronous tests."""

    def __init__(self, sandbox):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.client = self.run(Client.connect(sandbox.temporal_host))

    def run(self, awaitable, timeout=120):
        return asyncio.run_coroutine_threadsafe(awaitable, self._loop).result(timeout)

    def workflows(self, namespace, condition):
        """The runs of a namespace's jobs that Temporal lists for a condition."""

        async def listed():
            found = self.client.list_workflows(f"WorkflowType = 'BatchJob' AND {condition}")
            return [run async for run in found if run.id.startswith(f"{namespace}/")]

        return self.run(listed())

    def open_workflows(self, namespace):
        runs = self.workflows(namespace, "ExecutionStatus = 'Running'")
        return {run.id.partition("/")[2] for run in runs}


class Batch:
    """Jobs in one namespace, by name."""

    def __init__(self, temporal, kube, namespace, service):
        self.temporal = temporal
        self.kube = kube
        self.namespace = namespace
        self._service = service
        self.handles = {}

    def start(self, document, alias=None, **options):
        """`alias` names a second workflow for the same job."""
        name = alias or document["name"]
        if isinstance(document, dict) and "kind" not in document:
            document = {"namespace": self.namespace, **document}
        self.handles[name] = self.temporal.run(
            self.temporal.client.start_workflow(
                "BatchJob", document, id=f"{self.namespace}/{name}", task_queue="muster", **options
            )
        )
        return name

    def call(self, name, method, *arguments):
        return self.temporal.run(getattr(self.handles[name], method)(*arguments))

    def status(self, name):
        """As stored on the PodGroup."""
        return self.stored(name, "status")

    def stored(self, name, annotation):
        group = self.kube.get("PodGroup", name, self.namespace)
        assert group, f"job {name} has no PodGroup"
        text = group["metadata"]["annotations"].get(f"muster.sh/{annotation}", "{}")
        return json.loads(unpack(text))

    def until(self, name, phase=None, **fields):
        wanted = {"phase": phase, **fields} if phase else fields

        def reached():
            status = self.status(name)
            assert {field: status.get(field) for field in wanted} == wanted, status
            return status

        return wait_for(reached, what=f"{name} to be {wanted}", explain=self._service.log_tail)

    def result(self, name):
        try:
            return self.temporal.run(self.handles[name].result(), timeout=90)
        except TimeoutError:
            pytest.fail(f"{name} did not end: {self.status(name)}\n{self._service.log_tail()}")

    def error(self, name):
        with pytest.raises(WorkflowFailureError) as failure:
            self.result(name)
        return failure.value.cause

    def failure(self, name):
        error = self.error(name)
        assert (error.type, error.non_retryable) == ("JobFailed", True), error
        return error.details[0]

    def pods(self, name):
        pods = self.kube.list("Pod", self.namespace, labels=f"muster.sh/job={name}")
        return {pod["metadata"]["name"]: pod for pod in pods}

    def running(self, name):
        pods = self.pods(name).items()
        return {
            pod_name: pod["spec"]["nodeName"]
            for pod_name, pod in pods
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        }

    def history(self, name):
        return self.call(name, "fetch_history")

    def close(self):
        for handle in self.handles.values():
            with suppress(RPCError):
                self.temporal.run(handle.cancel())
        self.kube.delete("Pod", namespace=self.namespace, grace=0)
        wait_for(
            lambda: (
                not any(
                    group["metadata"].get("finalizers")
                    for group in self.kube.list("PodGroup", self.namespace)
                )
            ),
            what="the test's jobs to end",
            explain=self._service.log_tail,
        )


def story(status):
    return [(entry["phase"], entry["reason"]) for entry in status["timeline"]]


@pytest.fixture(scope="session")
def temporal(sandbox):
    return Temporal(sandbox)


@pytest.fixture
def batch(temporal, kube, namespace, service):
    driver = Batch(temporal, kube, namespace, service)
    yield driver
    driver.close()


@pytest.fixture
def cluster_object(kube):
    """Creates cluster-wide objects under fresh names, and deletes them afterwards."""
    made = []

    def create(api_version, kind, name=None, metadata=None, **fields):
        name = name or f"test-{uuid.uuid4().hex[:8]}"
        metadata = {"name": name, **(metadata or {})}
        kube.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})
        made.append((f"{kind}.{api_version}", name))
        return name

    yield create
    for kind, name in reversed(made):
        kube.delete(kind, name)


@pytest.fixture
def queue(cluster_object):
    def create(name=None, **spec):
        return cluster_object("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)

    return create


class Gate:
    """A file that pods wait for, so that a test decides when they end."""

    def __init__(self, path):
        self.path = path
        self.script = f"until [ -e {path} ]; do sleep 0.05; done"

    def open(self):
        self.path.touch()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
