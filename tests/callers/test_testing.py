"""`muster.testing` and `muster.workflow` in an application that has only the client's wheel."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.service import ROOT

PROGRAM = Path(__file__).with_name("app") / "own_tests.py"


def run_own_tests(sandbox, folders, *arguments):
    env = {**os.environ, **sandbox.env, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [sys.executable, PROGRAM, *arguments]
    ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert "passed" in ended.stdout.splitlines(), ended.stdout + ended.stderr


@pytest.mark.parametrize("arguments", [[], ["stand-in"]], ids=["children", "nexus"])
def test_jobs_succeed_fail_and_are_preempted_as_told(sandbox, client_wheel, arguments):
    run_own_tests(sandbox, [client_wheel], *arguments)


@pytest.mark.long
def test_the_oldest_sdk_that_the_client_allows_works(sandbox, client_wheel, tmp_path):
    project = (ROOT / "packaging/client/pyproject.toml").read_text()
    oldest = re.search(r'temporal = \["temporalio>=(.*)"\]', project)[1]
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target"]
    subprocess.run([*install, tmp_path, f"temporalio=={oldest}"], check=True)
    run_own_tests(sandbox, [client_wheel, tmp_path])
