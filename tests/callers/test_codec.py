"""MUSTER_PAYLOAD_CODEC, with the example's encryption."""

import dataclasses
import runpy
import subprocess
import sys

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowFailureError
from temporalio.converter import DataConverter
from temporalio.worker import Replayer

from muster import Client as HttpClient
from muster.errors import MusterError
from orchestrator.temporal.codec import GuardedCodec, load_codec
from orchestrator.temporal.converter import with_codec
from orchestrator.worker import WORKFLOWS, workflow_runner
from tests.support.service import ROOT
from tests.support.waiting import wait_for

EXAMPLE = ROOT / "examples/codec/muster_codec.py"
Encryption = runpy.run_path(str(EXAMPLE))["Encryption"]
KEY, OTHER_KEY = b"k" * 32, b"o" * 32
MARKER = "marker-7c1e9"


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
        stored = b"".join(
            e.SerializeToString() for e in batch.temporal.run(handle.fetch_history()).events
        )
        assert b"binary/encrypted" in stored
        assert MARKER.encode() not in stored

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
