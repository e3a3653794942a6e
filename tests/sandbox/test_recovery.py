"""A sandbox of its own is broken in every way, and loses or repeats nothing."""

import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from muster.local_sandbox import running_sandbox
from orchestrator.sandbox import NodeSpec, Sandbox, SandboxError
from orchestrator.sandbox.components import COMPONENTS
from orchestrator.sandbox.programs import find_programs
from tests.sandbox.pods import Pods, alive, conditions, shell, wait_until_dead
from tests.support.stack import Kube
from tests.support.waiting import wait_for

pytestmark = pytest.mark.stack

NODES = [
    NodeSpec("node-0", cpu="2", labels={"zone": "a"}, resources={"nvidia.com/gpu": "8"}),
    NodeSpec("node-1"),
]
FOREGROUND = """
import sys
from orchestrator.sandbox import Sandbox
with Sandbox(sys.argv[1], without=sys.argv[2:]) as sandbox:
    sandbox.spawn("extra", ["sleep", "600"])
    sandbox.publish("http://127.0.0.1:1")
    sandbox.wait()
"""


def counting_runs(file):
    return shell(f"echo run >> {file}; sleep 600 & echo $$$$ $!; wait")


def assert_lost(status):
    assert (status["phase"], conditions(status)["DisruptionTarget"]) == ("Failed", "True")
    assert "terminated" in status["containerStatuses"][0]["state"]


def foreground(directory, without=()):
    owner = psutil.Popen([sys.executable, "-c", FOREGROUND, directory, *without])
    try:
        wait_for(lambda: running_sandbox(directory) or owner.poll() is not None, 240)
        assert owner.poll() is None
    except BaseException:
        owner.kill()
        raise
    return owner


def workflow(temporal_host, *arguments):
    command = [find_programs()["temporal"], "workflow", *arguments, f"--address={temporal_host}"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """What there was of a sandbox when it was killed with a pod and a workflow running."""
    directory = tmp_path_factory.mktemp("killed")
    owner = foreground(directory)
    try:
        published = running_sandbox(directory)
        cluster = json.loads((directory / "kubeconfig").read_text())["clusters"][0]["cluster"]
        ca_file = directory / "credentials" / "ca.crt"
        kube = Kube(SimpleNamespace(api_url=cluster["server"], ca_file=ca_file), published.token)
        with kube.http:
            pods = Pods(kube, "default")
            pods.run("survivor", counting_runs(directory / "runs"), restartPolicy="Always")
            pods.processes("survivor")
        workflow(published.temporal_host, "start", "--type=Kept", "--task-queue=none", "-w=kept")
        processes = owner.children(recursive=True)
    finally:
        owner.kill()
        owner.wait()
    return SimpleNamespace(directory=directory, published=published, processes=processes)


def test_nothing_outlives_kill_9(killed):
    assert len(killed.processes) > len(COMPONENTS)
    wait_until_dead(killed.processes)
    assert running_sandbox(killed.directory) is None


@pytest.fixture(scope="module")
def own(killed):
    without = ["kube-scheduler", "kube-controller-manager"]
    with Sandbox(killed.directory, nodes=NODES, without=without) as sandbox:
        yield sandbox


@pytest.fixture
def pods(own):
    kube = Kube(own)
    with kube.http:
        yield Pods(kube, "default")


def test_state_and_addresses_survive_and_the_running_pod_is_lost(killed, own, pods):
    assert own.token == killed.published.token
    assert own.temporal_host == killed.published.temporal_host
    assert "Kept" in workflow(own.temporal_host, "describe", "-w=kept")
    assert_lost(pods.ended("survivor"))
    assert pods.logs("survivor").count("\n") == 1
    assert (own.directory / "runs").read_text() == "run\n"


def test_nodes_follow_the_new_configuration(pods):
    first, second = pods.kube.list("Node")
    assert first["metadata"]["labels"]["zone"] == "a"
    assert first["status"]["allocatable"].items() >= {"cpu": "2", "nvidia.com/gpu": "8"}.items()
    assert second["metadata"]["labels"]["kubernetes.io/hostname"] == "node-1"
    assert "taints" not in second["spec"]


def test_pods_outlive_a_restart_of_the_control_plane(own, pods, tmp_path):
    pods.run("steady", counting_runs(tmp_path / "runs"))
    pods.run("brief", shell("echo $$$$; exec sleep 600"))
    steady, (brief,) = pods.processes("steady"), pods.processes("brief")
    own.stop_component("kube-apiserver", kill=True)
    own.stop_component("etcd", kill=True)
    brief.terminate()
    own.start_component("etcd")
    own.start_component("kube-apiserver")
    assert pods.ended("brief")["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 143
    pods.run("later", shell("echo seen"))
    assert pods.output("later") == "seen\n"
    assert all(map(alive, steady))
    assert (tmp_path / "runs").read_text() == "run\n"


def test_temporal_comes_back_from_a_kill_with_its_workflows(own):
    own.stop_component("temporal", kill=True)
    own.check()
    own.start_component("temporal")
    assert "Kept" in workflow(own.temporal_host, "describe", "-w=kept")


@pytest.mark.parametrize("how", ["killed", "stopped"])
def test_an_agent_restart_loses_running_pods_and_runs_new_ones(own, pods, tmp_path, how):
    pods.run(how, counting_runs(tmp_path / "runs"), restartPolicy="Always")
    processes = pods.processes(how)
    own.stop_component("agent", kill=how == "killed")
    wait_until_dead(processes)
    pods.run(f"after-{how}", shell("echo ran"))
    own.start_component("agent")
    assert_lost(pods.ended(how))
    assert pods.output(f"after-{how}") == "ran\n"
    assert (tmp_path / "runs").read_text() == "run\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_everything_before_the_owner_exits(tmp_path, number):
    owner = foreground(tmp_path, without=set(COMPONENTS) - {"etcd"})
    processes = owner.children(recursive=True)
    owner.send_signal(number)
    owner.wait(90)
    assert len(processes) == 3
    assert not any(map(alive, processes))
    assert not (tmp_path / "connection.json").exists()


def test_a_component_that_cannot_start_is_named_with_its_log(tmp_path):
    sandbox = Sandbox(tmp_path, flags={"kube-apiserver": ["--no-such-flag"]}, without=["temporal"])
    before = set(psutil.Process().children())
    with pytest.raises(SandboxError, match=r"(?s)kube-apiserver exited.*flag: --no-such-flag"):
        sandbox.start()
    assert set(psutil.Process().children()) <= before


@pytest.mark.long
def test_a_node_that_kubernetes_refuses_is_a_clear_error(tmp_path):
    nodes = [NodeSpec("a", labels={"zone": "not valid"})]
    without = ["temporal", "kube-scheduler", "kube-controller-manager"]
    with pytest.raises(SandboxError, match=r'refused a Node: .*"not valid"'):
        Sandbox(tmp_path, nodes=nodes, without=without).start()


def test_a_spawned_program_is_supervised(tmp_path):
    with Sandbox(tmp_path, without=COMPONENTS) as sandbox:
        child = sandbox.spawn("extra", ["sh", "-c", "echo $TEMPORAL_HOST; exec sleep 600"])
        wait_for(child.log_tail)
        psutil.Process(child.pid).kill()
        with pytest.raises(SandboxError, match=rf"(?s)extra .* signal 9.*{sandbox.temporal_host}"):
            sandbox.wait()
