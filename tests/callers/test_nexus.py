"""Calls from another Temporal namespace."""

import json
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any
from unittest.mock import AsyncMock
from urllib.parse import quote

import pytest
from nexusrpc import HandlerError
from nexusrpc.handler import service_handler
from temporalio import nexus
from temporalio.client import Client, Interceptor, OutboundInterceptor, WorkflowFailureError
from temporalio.converter import PayloadConverter
from temporalio.exceptions import CancelledError
from temporalio.worker import ExecuteNexusOperationCancelInput, Worker

from muster.testing.nexus import create_endpoint
from orchestrator.integrations.nexus.tokens import CancelGuard, workflow_id_for
from tests.cli.running import EXAMPLES
from tests.support.waiting import wait_for

TEAM = "team"
RANK = 'printf "rank $MUSTER_RANK" > "$MUSTER_TERMINATION_LOG"'


@pytest.fixture(scope="module")
def team_client(sandbox, temporal, client_wheel):
    create = "operator", "namespace", "create", "-n", TEAM, "--address", sandbox.temporal_host
    subprocess.run([sandbox.programs["temporal"], *create], check=True)
    for endpoint, task_queue in (("muster", "muster"), ("other", "muster"), ("dead", "nobody")):
        temporal.run(create_endpoint(temporal.client, endpoint, task_queue))
    command = [sys.executable, str(Path(__file__).with_name("app") / "calling.py")]
    env = {**sandbox.env, "TEMPORAL_NAMESPACE": TEAM, "PYTHONPATH": str(client_wheel)}
    sandbox.spawn("team", command, env=env)
    yield Client(**temporal.client.config() | {"namespace": TEAM})
    sandbox.stop_component("team")


class Team:
    def __init__(self, client, batch):
        self._client, self._batch = client, batch

    def start(self, name, *steps, options=None, **fields):
        job = {"name": name, "namespace": self._batch.namespace, "command": RANK, **fields}
        return self._begin("Calling", job, options or {"endpoint": "muster"}, steps)

    def run(self, *arguments, **fields):
        return self._batch.temporal.run(self.start(*arguments, **fields).result())

    def call(self, operation, argument, endpoint="muster", headers=None):
        handle = self._begin("Operation", endpoint, operation, argument, headers)
        return self._batch.temporal.run(handle.result())

    def _begin(self, workflow, *arguments):
        options = {"args": arguments, "id": uuid.uuid4().hex, "task_queue": TEAM}
        return self._batch.temporal.run(self._client.start_workflow(workflow, **options))


@pytest.fixture
def team(team_client, batch):
    return Team(team_client, batch)


def test_a_workflow_runs_a_gang_reads_its_results_and_cancels_another(team, batch):
    status = team.run("gang", replicas=2)
    assert [result["message"] for result in status["results"]] == ["rank 0", "rank 1"]
    assert (status["submitter"], status["warnings"]) == (f"temporal:{TEAM}", [])
    loud = "head -c 4000 /dev/zero | tr '\\0' x > $MUSTER_TERMINATION_LOG"
    swept = team.run("sweep", command=loud, cpu="100m", sweep={"count": 24})
    assert [len(result["message"]) for result in swept["results"]] == [4000] * 24
    failed = team.run("failing", command="echo no luck; exit 7")
    assert (failed["error"], failed["failure"]["logTail"]) == ("JobFailed", "no luck\n")
    assert team.run("misspelt", gpus=1)["error"] == "InvalidJob"
    steered = team.run("held", ["modify", {"priority": 5}], ["release", {}], hold=True)
    assert (steered["phase"], steered["priority"]) == ("Succeeded", 5)
    assert team.run("unwanted", ["cancel", {}], command="sleep 3600")["error"] == "JobCancelled"

    caller = team.start("long", command="exec sleep 3600")
    batch.until("long", "Running")
    batch.temporal.run(caller.cancel())
    with pytest.raises(WorkflowFailureError) as failure:
        batch.temporal.run(caller.result())
    assert isinstance(failure.value.cause, CancelledError)
    assert (batch.status("long")["phase"], batch.pods("long")) == ("Cancelled", {})


def test_a_cancel_arrives_though_the_caller_returns_at_once(team, batch):
    assert team.run("left", ["cancel", {}], ["return", {}], hold=True) == {}
    batch.until("left", "Cancelled")


def test_a_cancel_reaches_a_job_whose_start_is_under_way(team, batch):
    client, run = batch.temporal.client, batch.temporal.run
    run(create_endpoint(client, "slow", "slow"))
    caller = team.start("early", options={"endpoint": "slow"}, hold=True)

    @service_handler(name="muster")
    class Slow:
        """Starts the job, and answers only when its caller has acted on a cancel."""

        @nexus.workflow_run_operation
        async def run_job(
            self, call: nexus.WorkflowRunOperationContext, job: Any
        ) -> nexus.WorkflowHandle[Any]:
            options = {"id": call.request_id, "task_queue": "muster"}
            started = await call.start_workflow("BatchJob", job, **options)
            await caller.cancel()
            await caller.query("__stack_trace")  # Answered after the cancel's workflow task.
            return started

    async def serve():
        async with Worker(client, task_queue="slow", nexus_service_handlers=[Slow()]):
            with pytest.raises(WorkflowFailureError) as failure:
                await caller.result()
        return failure.value.cause

    assert isinstance(run(serve()), CancelledError)
    batch.until("early", "Cancelled")


def test_a_token_steers_only_its_own_job_and_never_hangs(team, batch):
    for fields in ({"gpus": 1}, {"schedule": {"cron": "@daily"}}, {"secretEnv": ["TOKEN"]}):
        assert team.run("refused", **fields)["error"] == "InvalidJob"
    assert team.run("refused", ["release", {}], gpus=1)["error"] == "JobConflict"
    owner = team.start("taken", hold=True)
    token = token_of(batch.until("taken", "Held")["workflowId"])
    assert team.run("taken", ["release", {}], command="true", hold=True)["error"] == "JobConflict"
    assert team.run("taken", ["release", {}], hold=True)["error"] == "JobConflict"
    assert team.call("status", {"operationToken": token})["phase"] == "Held"
    team.call("release", {"operationToken": token})
    assert batch.temporal.run(owner.result())["phase"] == "Succeeded"
    assert team.call("status", {"operationToken": token})["phase"] == "Succeeded"
    assert team.call("hold", {"operationToken": token})["error"] == "JobConflict"
    assert team.call("results", {"namespace": batch.namespace, "name": ""})["error"] == "InvalidJob"


def token_of(workflow_id):
    return nexus.WorkflowHandle(namespace="default", workflow_id=workflow_id).to_token()


async def test_a_cancel_whose_token_names_another_workflow_is_refused():
    handler = AsyncMock()
    cancel = CancelGuard().intercept_nexus_operation(handler).execute_nexus_operation_cancel
    for token in (token_of("team-b/train"), token_of("muster-mark:muster"), "junk"):
        with pytest.raises(HandlerError, match="not the token"):
            await cancel(ExecuteNexusOperationCancelInput(None, token))
    await cancel(ExecuteNexusOperationCancelInput(None, token_of(workflow_id_for("request"))))
    handler.execute_nexus_operation_cancel.assert_awaited_once()


def test_a_job_whose_caller_is_terminated_is_cancelled(team, batch):
    caller = team.start("orphan", command="exec sleep 3600")
    batch.until("orphan", "Running")
    batch.temporal.run(caller.terminate())
    batch.until("orphan", "Cancelled")
    assert batch.pods("orphan") == {}


def test_the_short_operations(team, batch):
    big = {"name": "big", "namespace": batch.namespace, "command": "true", "replicas": 20}
    assert team.call("dry_run", big)["verdict"] == "NeverFits"
    assert team.call("submit", big)["phase"] == "Queued"
    assert team.call("why", f"{batch.namespace}/big")["reason"] == "NeverFits"
    selector = {"name": "big", "namespace": batch.namespace}
    team.call("cancel", selector)
    wait_for(lambda: team.call("status", selector)["phase"] == "Cancelled")
    assert team.call("status", "default/missing")["error"] == "JobNotFound"
    assert team.call("status", 5)["error"] == "InvalidJob"


def test_a_caller_that_is_tied_to_one_namespace_is_refused_in_a_second(team, batch, tenancy):
    policy = json.loads(tenancy.path.read_text())
    callers = {f"temporal:{TEAM}": [batch.namespace], "temporal:default": ["*"], "nexus:other": []}
    tenancy.path.write_text(json.dumps(policy | {"callers": callers}))
    status = team.run("own", namespace=None)
    assert (status["phase"], status["namespace"]) == ("Succeeded", batch.namespace)
    refused = team.run("foreign", namespace="default")
    assert refused["error"] == "NotAllowed"
    assert f"temporal:{TEAM} may not use namespace default" in refused["message"]
    for operation in ("status", "why", "cancel", "hold"):
        assert team.call(operation, "default/any")["error"] == "Forbidden"
    assert (
        "nexus:other may not" in team.call("status", f"{batch.namespace}/own", "other")["message"]
    )

    # A link to a real workflow of a namespace with more rights proves nothing.
    run = batch.temporal.run(
        batch.temporal.client.get_workflow_handle(status["workflowId"]).describe()
    )
    path = f"default/workflows/{quote(run.id, safe='')}/{run.run_id}"
    url = f"temporal:///namespaces/{path}/history?eventID=1"
    link = {"nexus-link": f'<{url}>; type="temporal.api.common.v1.Link.WorkflowEvent"'}
    assert "nexus:muster may not" in team.call("status", "default/any", headers=link)["message"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"endpoint": "dead"}, "endpoint 'dead' within 1 s"), ({}, f"namespace '{TEAM}' within 1 s")],
    ids=["nexus", "child"],
)
def test_a_call_that_nobody_serves_fails_and_says_why(team, options, cause):
    failed = team.run("lost", options=options | {"start_timeout": 1})
    assert (failed["error"], cause in failed["message"]) == ("NotServed", True)


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("npm"), reason="Node.js is not installed")
def test_a_typescript_workflow_does_the_same(team, batch, sandbox, tmp_path, monkeypatch):
    ignore = shutil.ignore_patterns("node_modules")
    folder = shutil.copytree(EXAMPLES / "typescript", tmp_path / "example", ignore=ignore)
    monkeypatch.setenv("TEMPORAL_HOST", sandbox.temporal_host)
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=folder, check=True)
    subprocess.run(["npm", "run", "check"], cwd=folder, check=True)
    command = "npm", "run", "--silent", "nexus", "--", TEAM, "muster", batch.namespace
    printed = subprocess.check_output(command, cwd=folder, text=True)
    assert printed.endswith("rank 0\nrank 1\nThe other job is Cancelled.\n")


def test_pods_get_the_callers_trace(batch):
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"

    class Traced(OutboundInterceptor):
        async def start_workflow(self, input):
            fields = PayloadConverter.default.to_payload({"traceparent": traceparent})
            input.headers = {"_tracer-data": fields}
            return await super().start_workflow(input)

    class Tracing(Interceptor):
        intercept_client = Traced

    client = Client(**batch.temporal.client.config() | {"interceptors": [Tracing()]})
    command = 'printf $TRACEPARENT > "$MUSTER_TERMINATION_LOG"'
    job = {"name": "traced", "namespace": batch.namespace, "command": command}
    running = client.execute_workflow("BatchJob", job, id=batch.namespace, task_queue="muster")
    assert batch.temporal.run(running)["results"][0]["message"] == traceparent
