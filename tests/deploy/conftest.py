import shutil

import pytest

from orchestrator.sandbox.errors import SandboxError
from orchestrator.sandbox.programs import Package, installed

_PACKAGES = {
    "helm": Package("kubernetes-helm", "4.2.0", ("helm",), (3, 14)),
    "docker-compose": Package("docker-compose", "5.5.1", ("docker-compose",), (2, 20)),
    "shellcheck": Package("shellcheck", "0.11.0", ("shellcheck",), (0, 9)),
}


@pytest.fixture(scope="session")
def program():
    """Finds a program on PATH, or installs it into the user's cache, or skips."""

    def find(name):
        try:
            return shutil.which(name) or str(installed(_PACKAGES[name])[name])
        except SandboxError as error:
            pytest.skip(str(error))

    return find
