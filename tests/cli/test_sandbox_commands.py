"""`muster demo`, `dev` and `serve`, as the programs that users start."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from muster import Client, Phase
from muster.local_sandbox import running_sandbox
from orchestrator.cli.admin.demo.member import count_primes
from tests.cli.running import EXAMPLES, PROGRAM, ROOT, muster
from tests.support.waiting import wait_for


def processes_under(directory):
    """Those whose command or environment names a test's own directory."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if str(directory) in " ".join([*process.cmdline(), *process.environ().values()]):
                found.append(process)
    return [process for process in found if process.pid != os.getpid()]


def test_slices_add_up_to_the_known_count():
    assert [count_primes(0, 2), count_primes(0, 3), count_primes(49, 50)] == [0, 1, 0]
    assert sum(count_primes(start, start + 125) for start in range(0, 1000, 125)) == 168


@pytest.mark.stack
def test_the_demo_tells_its_story_and_leaves_nothing(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("demo")
    surroundings = {"TMPDIR": str(scratch), "ENABLE_VOLCANO_SCHEDULER": "false"}
    demo = subprocess.run(
        [*PROGRAM, "demo"], cwd=ROOT, env=os.environ | surroundings, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "The whole gang was preempted" in demo.stdout
    assert demo.stdout.count("we have 664,579") == 3
    assert list(scratch.iterdir()) == []
    assert processes_under(scratch) == []


@contextmanager
def dev(directory, stop_with):
    command = [*PROGRAM, "dev", "--nodes", "1", "--gpu", "2"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: running_sandbox() or process.poll() is not None, 240)
            yield
        finally:
            process.send_signal(stop_with)
        assert "processes on this machine" in process.stdout.read()
    assert process.returncode == (0 if stop_with == signal.SIGINT else 128 + stop_with)
    assert running_sandbox() is None
    assert processes_under(directory) == []


@pytest.mark.stack
@pytest.mark.long
def test_dev_serves_clients_and_a_wait_rides_out_its_restart(tmp_path):
    with ThreadPoolExecutor() as threads, ExitStack() as stack:
        with dev(tmp_path, signal.SIGINT):
            muster("apply", "-f", EXAMPLES / "pipeline.yaml")
            muster("submit", "--name", "a", "--hold", "--gpu", "2", "--", "echo", "hello")
            waiting = threads.submit(stack.enter_context(Client()).wait, "a", 120)
            muster("wait", "summarise")
            env = {**os.environ, "TEMPORAL_ADDRESS": running_sandbox().temporal_host}
            hub = subprocess.check_output([sys.executable, EXAMPLES / "hub/session.py"], env=env)
            assert b"Session job finished" in hub, "the agent hub's default call needs no set-up"
        with dev(tmp_path, signal.SIGTERM):
            muster("release", "a")
            assert waiting.result().phase is Phase.SUCCEEDED
            assert muster("logs", "a").out == "hello\n"
    assert "Traceback" not in (tmp_path / "sandbox/logs/muster.log").read_text()


@pytest.mark.stack
def test_serve_names_a_bad_setting_or_a_busy_port(monkeypatch):
    monkeypatch.setenv("MUSTER_LISTEN", "8080")
    assert "MUSTER_LISTEN: must be host:port" in muster("serve", code=1).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("MUSTER_LISTEN", f"127.0.0.1:{taken.getsockname()[1]}")
        serve = subprocess.run([*PROGRAM, "serve"], cwd=ROOT, capture_output=True, text=True)
    assert serve.returncode == 1
    assert serve.stderr.startswith("error: cannot listen on 127.0.0.1:")
