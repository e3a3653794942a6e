"""Logs reach clients through the API server, and no other way."""

import asyncio
import ssl
import subprocess
from datetime import datetime

import httpx
import pytest

from orchestrator.sandbox.agent.runtime import logs
from orchestrator.sandbox.agent.runtime.logs import Log, LogOptions
from tests.sandbox.pods import shell
from tests.support.stack import KubeError


def test_options(sandbox, pods):
    pods.run("talker", shell("seq 3; echo four >&2; printf five"), shell("echo other", "other"))
    assert pods.output("talker", container="other") == "other\n"

    def read(**options):
        return pods.logs("talker", container="main", **options)

    assert read() == read(sinceSeconds=3600) == read(tailLines=9) == "1\n2\n3\nfour\nfive"
    assert read(tailLines=2) == "four\nfive"
    assert read(tailLines=0) == read(sinceTime="2200-01-01T00:00:00Z") == ""
    assert read(limitBytes=3) == "1\n2"
    stamp, text = read(timestamps="true", tailLines=1).split()
    assert (datetime.fromisoformat(stamp).tzname(), text) == ("UTC", "five")
    with pytest.raises(KubeError, match="previous terminated container") as refusal:
        read(previous="true")
    assert refusal.value.status == 400


def test_kubectl_follows_until_the_container_ends(sandbox, pods, tmp_path):
    pods.run("slow", shell(f"echo a; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo b"))
    pods.running("slow")
    kubectl = [sandbox.programs["kubectl"], f"--kubeconfig={sandbox.kubeconfig}"]
    command = [*kubectl, f"--cache-dir={tmp_path}", "logs", "-f", "slow", "-n", pods.namespace]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        assert follower.stdout.readline() == "a\n"
        (tmp_path / "go").touch()
        assert follower.stdout.read() == "b\n"
    assert follower.returncode == 0


def test_the_agent_answers_nobody_without_the_api_servers_certificate(sandbox):
    tls = ssl.create_default_context(cafile=sandbox.ca_file)
    with pytest.raises((httpx.TransportError, ssl.SSLError)):
        httpx.get(f"https://127.0.0.1:{sandbox.port('agent')}/", verify=tls, trust_env=False)


async def collect(log, **query):
    return b"".join([block async for block in log.read(LogOptions(**query))])


async def test_lines_survive_any_split_into_writes_and_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_BLOCK_BYTES", 7)
    text = b"one\n\nthree\r\n\xff\nlast\n"
    for size in range(1, len(text)):
        log = Log(tmp_path / "log")
        log.open()
        follower = asyncio.create_task(collect(log, follow=True))
        for start in range(0, len(text), size):
            log.write(text[start : start + size])
            await asyncio.sleep(0)
        log.close()
        assert await follower == await collect(log) == text
        assert await collect(log, tail_lines=4) == text[4:]


async def test_a_full_log_starts_afresh_without_losing_its_follower(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_MAX_BYTES", 100)
    log = Log(tmp_path / "log")
    log.open()
    follower = asyncio.create_task(collect(log, follow=True))
    lines = [b"line %d\n" % number for number in range(10)]
    for line in lines:
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        log.write(line)
    log.close()
    assert await follower == b"".join(lines)
    assert await collect(log) == lines[-1]
