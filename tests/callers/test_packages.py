"""What the two wheels hold, and that each works without the checkout."""

import os
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from tests.callers.conftest import build
from tests.support.service import ROOT

pytestmark = pytest.mark.stack

PACKAGES = {"muster", "scheduler", "activities", "workflows", "orchestrator"}


def files_in(root, packages):
    paths = (path for package in packages for path in (root / package).rglob("*"))
    return {p.relative_to(root) for p in paths if p.is_file() and "__pycache__" not in p.parts}


def run_isolated(folders, *arguments):
    """Without `site`, so an editable install of the checkout cannot help."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [sys.executable, "-S", "-P", *arguments]
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


def link_installed(requirements, folder):
    """Stands in for an install: links these distributions and theirs, and no others."""
    for wanted in map(Requirement, requirements or ()):
        if not wanted.marker or wanted.marker.evaluate({"extra": ""}):
            installed = distribution(wanted.name)
            for top in {file.parts[0] for file in installed.files} - {".."}:
                if not (folder / top).is_symlink():
                    (folder / top).symlink_to(installed.locate_file(top))
            link_installed(installed.requires, folder)


def test_the_client_is_the_muster_package_and_needs_only_what_it_declares(client_wheel, tmp_path):
    assert {path.name for path in client_wheel.iterdir() if not path.suffix} == {"muster"}
    assert files_in(client_wheel, ["muster"]) == files_in(ROOT, ["muster"])
    client, service = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT / "packaging/client", ROOT)
    )
    assert client["version"] == service["version"]
    assert set(client["dependencies"]) <= set(service["dependencies"])
    link_installed(client["dependencies"], tmp_path)
    import_all = (
        "import muster, pkgutil\n"
        "for module in pkgutil.walk_packages(muster.__path__, 'muster.'):\n"
        "    if module.name not in ('muster.workflow', 'muster.testing'): __import__(module.name)\n"
        "print(muster.Client.__name__, muster.__file__)"
    )
    printed = run_isolated([client_wheel, tmp_path], "-c", import_all)
    assert printed == f"Client {client_wheel}/muster/__init__.py\n"


def test_the_service_wheel_is_self_contained(tmp_path):
    site = build(ROOT, tmp_path, "--wheel")
    assert files_in(site, PACKAGES) == files_in(ROOT, PACKAGES)
    assert (
        "muster-client" not in next(site.glob("*.dist-info/METADATA")).read_text().split("\n\n")[0]
    )
    folders = [site, sysconfig.get_path("purelib")]
    printed = run_isolated(folders, "-m", "orchestrator", "validate", ROOT / "examples/gang.yaml")
    assert "Valid: 1 job" in printed
