"""A job's logs, from real pods."""

import random
import socket

import pytest

from activities.archive.log_cursor import LogCursor
from muster import Phase
from tests.api.jobs import job, reach, shell, until_exists
from tests.support.waiting import wait_for


def test_all_pods_are_prefixed_and_one_is_not(client):
    client.submit(job("a", 'echo one; printf "from $MUSTER_INDEX"', replicas=2))
    client.wait("a")
    assert sorted(client.logs("a").splitlines()) == [
        "[a-w-0] from 0",
        "[a-w-0] one",
        "[a-w-1] from 1",
        "[a-w-1] one",
    ]
    assert client.logs("a", pod="a-w-1") == "one\nfrom 1\n"
    assert sorted(client.logs("a", tail=1, prefix=False).splitlines()) == ["from 0", "from 1"]


def test_following_covers_later_pods_and_attempts(client, http, tmp_path):
    script = f"echo attempt $MUSTER_ATTEMPT; {until_exists(tmp_path / '$MUSTER_ATTEMPT')}; "
    script += "echo end; [ $MUSTER_ATTEMPT = 2 ]"
    init = {"initContainers": [shell("echo init", name="first")]}
    client.submit(job("a", script, pod=init, maxRetry=1, retryBackoff=0, hold=True))
    # Followed from before there is any pod.
    with http.stream("GET", f"/api/v1/jobs/{client.namespace}/a/logs?follow=1") as reply:
        client.release("a")
        lines = []
        for line in reply.iter_lines():
            lines.append(line)
            if line.startswith("attempt"):
                (tmp_path / line[-1]).touch()
    assert lines == ["init", "attempt 1", "end", "init", "attempt 2", "end"]
    assert client.status("a").phase is Phase.SUCCEEDED


def test_following_a_sweep_misses_no_element(client):
    client.submit(job("a", "echo element $MUSTER_INDEX", sweep={"count": 6, "maxParallel": 2}))
    lines = "".join(client.stream_logs("a", prefix=False)).splitlines()
    assert sorted(lines) == [f"element {index}" for index in range(6)]


def test_a_failures_tail_outlives_its_pod(client, kube, namespace):
    client.submit(job("a", "echo first; echo last; exit 3"))
    reach(client, "a", phase=Phase.FAILED)
    assert client.logs("a") == "first\nlast\n"
    kube.delete("Pod", namespace=namespace, grace=0)
    wait_for(lambda: not kube.list("Pod", namespace))
    assert client.logs("a") == "first\nlast\n"
    assert client.logs("a", tail=1) == "last\n"


def test_following_something_that_never_runs_says_so(client, http):
    client.submit(job("a", hold=True))
    route = f"/api/v1/jobs/{client.namespace}/a/logs?follow=1&container=other"
    with http.stream("GET", route) as reply:
        client.release("a")
        assert list(reply.iter_lines()) == ["muster: the job ended and other never ran"]


def test_following_loses_and_repeats_nothing_when_the_replica_restarts(client, service, tmp_path):
    def wait(step):
        return until_exists(tmp_path / step)

    script = f"echo old; echo one; {wait('2')}; echo two; {wait('3')}; echo three"
    client.submit(job("a", script))
    wait_for(lambda: client.logs("a") == "old\none\n")
    whole, tail = client.stream_logs("a"), client.stream_logs("a", tail=1)
    texts = [next(whole), next(tail)]
    service.kill()
    (tmp_path / "2").touch()
    service.start()
    while "two" not in texts[0]:
        texts[0] += next(whole)
    (tmp_path / "3").touch()
    assert texts[0] + "".join(whole) == "old\none\ntwo\nthree\n"
    assert texts[1] + "".join(tail) == "one\ntwo\nthree\n"


def test_following_waits_for_a_kubelet_that_cannot_be_reached(client, kube, namespace, tmp_path):
    def move_port(node, port):
        status = {"daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}
        kube.patch("Node", node, {"status": status}, subresource="status")

    client.submit(job("a", f"echo one; {until_exists(tmp_path / 'go')}; echo two"))
    wait_for(lambda: client.logs("a") == "one\n")
    node = kube.get("Pod", "a-w-0", namespace)["spec"]["nodeName"]
    port = kube.get("Node", node)["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        move_port(node, deaf.getsockname()[1])
        try:
            pieces = client.stream_logs("a")
            assert next(pieces) == "one\n"  # The archive has it.
            assert next(pieces).endswith("still trying\n")
        finally:
            move_port(node, port)
    (tmp_path / "go").touch()
    assert list(pieces) == ["two\n"]


@pytest.mark.parametrize("seed", range(20))
def test_a_cursor_gives_each_byte_once_wherever_the_stream_breaks(seed):
    rng, second, lines = random.Random(seed), 0, []
    for number in range(40):
        second += rng.random() < 0.3
        text = rng.choice([b"", b"%d" % number, b"10%\r20%\r", b"2026-01-01T00:00:00Z of its own"])
        lines.append((f"2026-01-01T00:00:{second:02}.000000000Z", text + b"\n"))
    given, cursor = b"", LogCursor()
    for share in (*(rng.random() for _ in range(5)), 1):
        cursor = LogCursor(cursor.position)
        since = cursor.position.time if cursor.position else ""
        sent = b"".join(f"{time} ".encode() + text for time, text in lines if time >= since)
        sent, size = sent[: int(len(sent) * share)], rng.randint(1, 60)
        given += b"".join(cursor.feed(sent[at : at + size]) for at in range(0, len(sent), size))
    assert given + cursor.finish() == b"".join(text for _, text in lines)
