"""TLS, client certificates and API keys, through a real TLS front."""

import asyncio
import subprocess

import pytest
from temporalio.api.operatorservice.v1 import ListSearchAttributesRequest
from temporalio.service import RPCError

from muster.errors import MusterError, Unavailable
from orchestrator.sandbox.credentials import Credentials
from orchestrator.settings import Settings
from orchestrator.setup import missing_search_attributes
from orchestrator.temporal.client import connect
from tests.callers.tls_front import tls_front
from tests.support.batch import job, task

KEY = "a-key-for-this-test"


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Credentials(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return Credentials(tmp_path_factory.mktemp("theirs"))


def identity(credentials):
    return {"cert_file": credentials.client_certificate, "key_file": credentials.client_key}


async def reach(address, **options):
    named = {f"temporal_{name}": value for name, value in options.items()}
    client = await connect(Settings(TEMPORAL_HOST=address, **named))
    assert await client.service_client.check_health()


async def assert_refused(address, *attempts):
    tries = (reach(address, **options) for options in attempts)
    errors = await asyncio.gather(*tries, return_exceptions=True)
    assert [type(error) for error in errors] == [Unavailable] * len(attempts)
    assert not any(KEY in str(error) for error in errors)


async def test_the_server_is_verified(sandbox, ours, theirs):
    async with tls_front(sandbox.temporal_host, ours) as address:
        await reach(address, ca_file=ours.ca)
        await reach(address, ca_file=ours.ca, server_name="localhost")
        misnamed = {"ca_file": ours.ca, "server_name": "other.test"}
        await assert_refused(address, {}, {"tls": True}, {"ca_file": theirs.ca}, misnamed)


async def test_the_client_proves_itself(sandbox, ours, theirs):
    trust, key = {"ca_file": ours.ca}, {"api_key": f"{KEY}\n"}
    async with tls_front(sandbox.temporal_host, ours, mutual=True, api_key=KEY) as address:
        await reach(address, **trust, **key, **identity(ours))
        await assert_refused(
            address,
            trust | key,
            trust | key | identity(theirs),
            trust | identity(ours),
            trust | identity(ours) | {"api_key": f"not-{KEY}"},
        )


async def test_a_key_goes_in_the_clear_only_when_told_to(sandbox):
    await assert_refused(sandbox.temporal_host, {"api_key": KEY})
    await reach(sandbox.temporal_host, api_key=KEY, tls=False)


async def test_mistakes_name_their_setting(sandbox, ours, theirs, tmp_path):
    mistakes = {
        "CA_FILE: cannot read": {"ca_file": tmp_path / "missing"},
        "CA_FILE: .* holds no certificate": {"ca_file": ours.client_key},
        "set both": {"cert_file": ours.client_certificate},
        "KEY_FILE: .* is not the": identity(ours) | {"key_file": theirs.client_key},
        "TLS is false": {"tls": False, "ca_file": ours.ca},
    }
    for message, options in mistakes.items():
        with pytest.raises(MusterError, match=message):
            await reach(sandbox.temporal_host, **options)


@pytest.mark.long
async def test_a_replica_runs_a_job_through_the_front(sandbox, service, batch, ours):
    def run(address):
        env = {
            "TEMPORAL_HOST": address,
            "MUSTER_TEMPORAL_CA_FILE": str(ours.ca),
            "MUSTER_TEMPORAL_CERT_FILE": str(ours.client_certificate),
            "MUSTER_TEMPORAL_KEY_FILE": str(ours.client_key),
            "MUSTER_TEMPORAL_API_KEY": KEY,
        }
        with service.reconfigured(**env):
            return batch.result(batch.start(job("guarded", task("true"))))

    async with tls_front(sandbox.temporal_host, ours, mutual=True, api_key=KEY) as address:
        assert (await asyncio.to_thread(run, address))["phase"] == "Succeeded"
    described = batch.call("guarded", "describe")
    assert described.search_attributes["MusterJob"] == ["guarded"]


async def test_missing_search_attributes_are_found_without_the_operator_service(sandbox, ours):
    create = "operator", "namespace", "create", "-n", "cloud", "--address", sandbox.temporal_host
    subprocess.run([sandbox.programs["temporal"], *create], check=True)
    async with tls_front(sandbox.temporal_host, ours, api_key=KEY) as address:
        options = {"temporal_ca_file": ours.ca, "temporal_api_key": KEY}
        client = await connect(
            Settings(TEMPORAL_HOST=address, TEMPORAL_NAMESPACE="cloud", **options)
        )
        with pytest.raises(RPCError, match="unknown service"):
            await client.operator_service.list_search_attributes(ListSearchAttributesRequest())
        assert len(await missing_search_attributes(client)) == 4
