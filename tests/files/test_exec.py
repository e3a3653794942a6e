"""`muster exec`, through the sandbox's API server and with its rights."""

import os
import pty
import select
import subprocess
import termios

import pytest

from tests.cli.running import PROGRAM, muster
from tests.support.files import check_exec, muster_exec
from tests.support.rights import kubeconfig_of
from tests.support.waiting import wait_for


def test_a_command_runs_in_the_chosen_pod_for_those_who_may(client, sandbox, kube, tmp_path):
    check_exec(muster, client, tmp_path)
    nobody = kubeconfig_of(sandbox, kube, "default", client.namespace)
    refused = muster_exec("shell", "--", "true", env={"KUBECONFIG": nobody})
    assert refused.returncode == 1 and "forbidden" in refused.stderr
    assert (
        "there is shell-worker-0, shell-worker-1" in muster("exec", "shell", "--rank=2", code=1).err
    )


@pytest.mark.long
def test_a_shell_has_a_terminal_and_ends_with_its_pod(client):
    muster("submit", "--name=shell", "--grace=1s", "--", "sleep", "3600")
    wait_for(lambda: client.pods("shell")[0].state == "Running")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (31, 97))
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    seen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 4096))
        return text in seen

    with subprocess.Popen([*PROGRAM, "exec", "shell"], **streams) as shell:
        try:
            wait_for(lambda: shows(b"# ") or shows(b"$ "))
            os.write(ours, b"stty size; sh -c 'echo $((6 * 7))s; exec sleep 3600'\n")
            wait_for(lambda: shows(b"31 97") and shows(b"42s"), explain=seen.decode)
            os.write(ours, b"\x03")
            wait_for(lambda: shows(b"^C"))
            os.write(ours, b"echo $MUSTER_JOB is back\n")
            wait_for(lambda: shows(b"shell is back"), explain=seen.decode)
            muster("cancel", "shell")
            assert shell.wait(30) == 137
        finally:
            shell.kill()
    client.wait("shell")
    assert "no pod is running" in muster("exec", "shell", code=1).err
