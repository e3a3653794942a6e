"""Runs the tests of `inside.py` in namespaces and cgroups of their own, around a real kubelet."""

import os
import platform
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from orchestrator.sandbox.programs import find_programs
from tests.containers.node import cni_plugins, kubelet
from tests.support.waiting import wait_for

HERE = Path(__file__).parent
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]
UNSHARE += ["--fork", "--kill-child", "--mount-proc"]
SYSCTLS = (
    *("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops"),
    *("kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes", "net/ipv4/ip_forward"),
)
INSTALL = "apt-get install containerd runc containernetworking-plugins busybox-static iproute2"


def obstacle():
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or os.geteuid() != 0:
        return "a real kubelet needs root on Linux x86-64"
    programs = ("containerd", "ctr", "runc", "busybox", "ip", "unshare")
    missing = [program for program in programs if not shutil.which(program)]
    if missing or not cni_plugins():
        return f"{', '.join(missing) or 'the CNI plugins'} not found; on Debian: {INSTALL}"
    if subprocess.run(["ldd", shutil.which("busybox")], capture_output=True).returncode == 0:
        return f"busybox is not static; on Debian: {INSTALL}"
    if not Path("/sys/fs/cgroup/memory").is_dir():
        return "only cgroup v1 is set up for the kubelet, and this machine has v2"
    trial = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    return trial.returncode and f"this machine refuses new namespaces: {trial.stderr.strip()}"


@contextmanager
def child_cgroups():
    """One below this process's own in each v1 hierarchy."""
    name, children = f"muster-test-{uuid.uuid4().hex[:8]}", []
    with ExitStack() as stack:
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers:
                continue
            parent = Path("/sys/fs/cgroup", controllers.removeprefix("name="), path.lstrip("/"))
            children.append(child := parent / name)
            child.mkdir()
            stack.callback(wait_for, lambda child=child: remove_cgroup(child))
            if controllers == "cpuset":
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (child / setting).write_text((parent / setting).read_text())
        yield children


def remove_cgroup(cgroup):
    try:
        for directory, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(directory)
    except OSError:  # Its last processes are still dying.
        return False
    return True


def host_state():
    sysctls = {name: Path("/proc/sys", name).read_text() for name in SYSCTLS}
    return sysctls, Path("/proc/self/mounts").read_text(), sorted(os.listdir("/sys/class/net"))


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.stack
def test_gangs_in_real_containers(tmp_path):
    if why := obstacle():
        pytest.skip(why)
    find_programs(), kubelet()  # Nothing can be downloaded from inside.
    before = host_state()
    tests = [sys.executable, "-m", "pytest", "-v", "--tb=short", HERE / "inside.py"]
    tests += ["--timeout=800", "--basetemp", tmp_path / "inside"]
    with child_cgroups() as cgroups:
        join = "".join(f"echo $$ > '{cgroup}/cgroup.procs'; " for cgroup in cgroups)
        isolated = [*UNSHARE, "sh", HERE / "isolation.sh", tmp_path, *tests]
        inside = subprocess.run(["sh", "-ec", f'{join}exec "$@"', "sh", *isolated])
    assert host_state() == before
    assert inside.returncode == 0
