"""A job's logs, from real pods."""

from muster import Phase
from tests.api.jobs import job, reach, shell, until_exists
from tests.support.waiting import wait_for


def test_all_pods_are_prefixed_and_one_is_not(client):
    client.submit(job("a", 'echo one; printf "from $MUSTER_INDEX"', replicas=2))
    client.wait("a")
    assert client.logs("a") == "[a-w-0] one\n[a-w-0] from 0\n[a-w-1] one\n[a-w-1] from 1\n"
    assert client.logs("a", pod="a-w-1") == "one\nfrom 1\n"
    assert client.logs("a", tail=1, prefix=False) == "from 0\nfrom 1\n"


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
