"""MUSTER_PAYLOAD_CODEC, with the example's encryption."""

import dataclasses
import runpy
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import DescribeScheduleRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.converter import DataConverter
from temporalio.worker import Replayer, Worker

from muster import Client as HttpClient
from muster.errors import MusterError
from muster.testing.nexus import create_endpoint
from orchestrator.temporal.codec import GuardedCodec, load_codec
from orchestrator.temporal.converter import with_codec
from orchestrator.worker import WORKFLOWS, workflow_runner
from tests.callers.app.calling import Calling, Operation
from tests.formats.builders import manifest
from tests.support.batch import task
from tests.support.service import ROOT
from tests.support.waiting import wait_for

EXAMPLE = ROOT / "examples/codec/muster_codec.py"
Encryption = runpy.run_path(str(EXAMPLE))["Encryption"]
KEY, OTHER_KEY = b"k" * 32, b"o" * 32
MARKER = "marker-7c1e9"
FLOW = "flow.volcano.sh/v1alpha1"


@pytest.fixture(scope="module")
def encrypting(shared_replica):
    path = f"{shared_replica.env['PYTHONPATH']}:{EXAMPLE.parent}"
    codec = "muster_codec:from_environment"
    with shared_replica.reconfigured(
        MUSTER_PAYLOAD_CODEC=codec, CODEC_KEY=KEY.hex(), PYTHONPATH=path
    ):
        yield


def client_with(batch, key):
    converter = dataclasses.replace(DataConverter.default, payload_codec=Encryption(key))
    return Client(**batch.temporal.client.config() | {"data_converter": converter})


def start(batch, key, name, **fields):
    job = {"name": name, "namespace": batch.namespace, "command": "true", **fields}
    starting = client_with(batch, key).start_workflow(
        "BatchJob", job, id=f"{batch.namespace}/{name}", task_queue="muster"
    )
    batch.handles[name] = batch.temporal.run(starting)
    return name


def test_without_a_codec_an_encrypted_job_is_refused_by_name(batch):
    error = batch.error(start(batch, KEY, "sealed"))
    assert error.type == "InvalidJob"
    assert "'binary/encrypted'; set MUSTER_PAYLOAD_CODEC" in error.message


def test_no_history_shows_a_jobs_variables_log_or_failure(encrypting, batch, service, sandbox):
    script = 'echo "$SECRET"; echo "$SECRET" > "$MUSTER_TERMINATION_LOG"; exit 1'
    fields = {"command": script, "env": {"SECRET": MARKER}, "maxRetry": 1, "retryBackoff": 0.1}
    error = batch.error(start(batch, KEY, "direct", **fields))
    assert (error.type, MARKER in error.message) == ("JobFailed", True)
    refused = batch.error(start(batch, KEY, "refused", queue=MARKER))
    assert (refused.type, MARKER in refused.message) == ("InvalidJob", True)
    with HttpClient(service.url, service.token, namespace=batch.namespace) as http:
        http.submit({"name": "sent", **fields})
        assert MARKER in http.wait("sent").failure.log_tail
        assert MARKER in http.spec("sent").model_dump_json()
    for name in ("direct", "refused", "sent"):
        handle = batch.temporal.client.get_workflow_handle(f"{batch.namespace}/{name}")
        with pytest.raises((WorkflowFailureError, KeyError)):
            batch.temporal.run(handle.result())
        assert MARKER.encode() not in readable(batch, handle.id)

    command = [sys.executable, EXAMPLE, "--port", str(sandbox.port("codec-server"))]
    with subprocess.Popen(command, env={"CODEC_KEY": KEY.hex()}, stdout=subprocess.PIPE) as server:
        try:
            endpoint = server.stdout.readline().split()[-1].decode()
            show = [sandbox.programs["temporal"], "workflow", "show", "--detailed"]
            show += ["--address", sandbox.temporal_host, "--codec-endpoint", endpoint]
            shown = subprocess.check_output([*show, "-w", f"{batch.namespace}/direct"], text=True)
        finally:
            server.terminate()
    assert MARKER in shown


def readable(batch, *workflow_ids):
    """Everything that Temporal stores of the workflows, each of which must hold ciphertext."""
    handles = map(batch.temporal.client.get_workflow_handle, workflow_ids)
    histories = [batch.temporal.run(handle.fetch_history()).events for handle in handles]
    stored = [b"".join(event.SerializeToString() for event in each) for each in histories]
    assert all(b"binary/encrypted" in each for each in stored)
    return b"".join(stored)


def test_nor_does_that_of_a_schedule_or_a_flow(encrypting, batch, service):
    script, day = f"echo {MARKER}; exit 1", datetime(2024, 1, 1, tzinfo=UTC)
    spec = {"tasks": [task(script)], "maxRetry": 0}
    with HttpClient(service.url, service.token, namespace=batch.namespace) as http:
        when = {"cron": "@daily", "suspend": True}
        http.submit({"name": "daily", "command": script, "schedule": when})
        submitter = http.backfill("daily", day, day).submitter
        (run,) = wait_for(http.jobs)
        run = http.wait(run.name)
        assert (run.submitter, MARKER in run.failure.log_tail) == (submitter, True)
        request = DescribeScheduleRequest(
            namespace="default", schedule_id=f"schedule/{batch.namespace}/daily"
        )
        stored = batch.temporal.run(
            batch.temporal.client.workflow_service.describe_schedule(request)
        )
        assert MARKER.encode() not in stored.SerializeToString()
        assert submitter.encode() not in stored.SerializeToString()
        http.delete_schedule("daily")

        template = manifest(FLOW, "JobTemplate", spec, {"name": "a"})
        http.submit_all([template, manifest(FLOW, "JobFlow", {"flows": [{"name": "a"}]})])
        flow = http.wait_for_flow("train")
        assert (flow.submitter, MARKER in flow.failure.log_tail) == (submitter, True)
        assert http.status("train-a").submitter == submitter
    workflows = run.workflow_id, flow.workflow_id, f"{flow.workflow_id}/a"
    assert MARKER.encode() not in readable(batch, *workflows)


def test_nor_does_that_of_a_nexus_call(encrypting, batch):
    client, queue = client_with(batch, KEY), batch.namespace
    job = {"name": "called", "namespace": batch.namespace, "command": f"echo {MARKER}; exit 1"}
    calls = {
        "run": (Calling.run, [job, {"endpoint": "sealed"}, []]),
        "refused": (Calling.run, [job | {MARKER: 1}, {"endpoint": "sealed"}, []]),
        "status": (Operation.run, ["sealed", "status", f"{batch.namespace}/called", None]),
        "missing": (Operation.run, ["sealed", "status", f"{batch.namespace}/{MARKER}", None]),
    }

    async def call_all():
        await create_endpoint(client, "sealed", "muster")
        # A caller's own failures hold Muster's messages, so it must encode them too.
        sealed = Client(**client.config() | {"data_converter": with_codec(Encryption(KEY))})
        options = {"workflows": [Calling, Operation], "workflow_runner": workflow_runner()}
        async with Worker(sealed, task_queue=queue, **options):
            return {
                name: await sealed.execute_workflow(
                    run, args=arguments, id=f"{queue}-{name}", task_queue=queue
                )
                for name, (run, arguments) in calls.items()
            }

    answers = batch.temporal.run(call_all())
    errors = [answer.get("error") for answer in answers.values()]
    assert errors == ["JobFailed", "InvalidJob", None, "JobNotFound"]
    assert all(MARKER in str(answer) for answer in answers.values())
    workflows = [answers["run"]["workflowId"], *(f"{queue}-{name}" for name in calls)]
    assert MARKER.encode() not in readable(batch, *workflows)


def test_another_key_gets_an_error_and_no_signal_is_dropped_in_silence(encrypting, batch):
    error = batch.temporal.run(failure_of(batch, start(batch, OTHER_KEY, "foreign")))
    assert (error.type, "is the key the same?" in error.message) == ("InvalidJob", True)

    name = start(batch, KEY, "held", hold=True)
    batch.until(name, "Held")
    foreign = client_with(batch, OTHER_KEY).get_workflow_handle(batch.handles[name].id)
    batch.temporal.run(foreign.signal("modify", {"priority": 5}))
    batch.temporal.run(foreign.signal("relaese"))
    wait_for(lambda: len(batch.status(name)["warnings"]) == 2, explain=lambda: batch.status(name))
    assert sorted(batch.status(name)["warnings"]) == [
        "modify: Muster cannot decode the payload; see MUSTER_PAYLOAD_CODEC",
        "signal 'relaese': there is no such signal, so it did nothing",
    ]
    batch.temporal.run(foreign.signal("release", "with an argument that it cannot read"))
    assert batch.result(name)["priority"] == 0

    class BothKeys(Encryption):
        def _decrypted(self, payload):
            try:
                return super()._decrypted(payload)
            except Exception:
                return Encryption(OTHER_KEY)._decrypted(payload)

    async def replay(history):
        converter = with_codec(BothKeys(KEY))
        replayer = Replayer(
            workflows=WORKFLOWS, data_converter=converter, workflow_runner=workflow_runner()
        )
        await replayer.replay_workflow(history)

    batch.temporal.run(replay(batch.history(name)))


async def failure_of(batch, name):
    """Read with Muster's key, since that is what it answers in."""
    with pytest.raises(WorkflowFailureError) as failure:
        await client_with(batch, KEY).get_workflow_handle(batch.handles[name].id).result()
    return failure.value.cause


async def test_earlier_plain_payloads_pass_and_an_outage_is_not_the_payloads_fault():
    class Strict(Encryption):
        down = False

        def _decrypted(self, payload):
            if self.down or payload.metadata["encoding"] != b"binary/encrypted":
                raise OSError
            return super()._decrypted(payload)

    strict, plain = Strict(KEY), Payload(metadata={"encoding": b"json/plain"}, data=b"1")
    sealed = await strict.encode([plain])
    assert await GuardedCodec(strict).decode([plain, *sealed]) == [plain, plain]
    strict.down = True
    with pytest.raises(OSError):
        await GuardedCodec(strict).decode(sealed)


@pytest.mark.parametrize("name", ["missing:make", "os:missing", "os:getcwd", "not a name"])
def test_a_bad_setting_is_named(name):
    with pytest.raises(MusterError, match=r"^MUSTER_PAYLOAD_CODEC: "):
        load_codec(name)
