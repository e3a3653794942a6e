"""The sandbox's dealings with the host: programs, ports and recorded processes."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.sandbox import NodeSpec, Sandbox, SandboxError
from orchestrator.sandbox.ports import PortBook
from orchestrator.sandbox.process_registry import ProcessRegistry
from orchestrator.sandbox.programs import PACKAGES, installed, on_path

TEMPORAL, ETCD, KUBERNETES, _ = PACKAGES


@pytest.mark.parametrize(
    ("package", "outputs", "suitable"),
    [
        (TEMPORAL, ["temporal version 0.0.0-DEV (Server 1.31.0, UI 2.49.1)"], True),
        (TEMPORAL, ["temporal version 1.99.0 (Server 1.25.0, UI 2.30.3)"], False),
        (ETCD, ["etcd Version: 3.10.1"], True),
        (ETCD, ["something else"], False),
        (KUBERNETES, ["Kubernetes v1.35.0"] * 3, True),
        (KUBERNETES, ["Kubernetes v1.35.0"] * 2, False),
        (KUBERNETES, ["Kubernetes v1.35.0", "Kubernetes v1.35.0", "Kubernetes v1.34.0"], False),
    ],
)
@pytest.mark.stack
def test_programs_on_path_are_used_when_suitable(tmp_path, monkeypatch, package, outputs, suitable):
    for name, output in zip(package.programs, outputs, strict=False):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    expected = {name: tmp_path / name for name in package.programs}
    assert on_path(package) == (expected if suitable else None)


@pytest.mark.long
@pytest.mark.stack
def test_concurrent_installs_repair_an_interrupted_one_once(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("MUSTER_CACHE_DIR", str(tmp_path))
    half_written = tmp_path / "programs" / f"etcd-{ETCD.version}" / "bin" / "etcd"
    half_written.parent.mkdir(parents=True)
    half_written.touch()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(installed, [ETCD] * 3)) == [{"etcd": half_written}] * 3
    assert ETCD.version in subprocess.check_output([half_written, "--version"], text=True)
    assert capfd.readouterr().err.count("Installing") == 1


@pytest.mark.stack
def test_a_failed_install_names_the_cause_and_the_way_round(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MUSTER_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(SandboxError, match=r"(?s)Cannot install etcd.*Not a directory.*on PATH"):
        installed(ETCD)


def test_a_port_is_kept_unless_someone_else_has_taken_it(tmp_path):
    port = PortBook(tmp_path / "ports").port("web")
    assert PortBook(tmp_path / "ports").port("web") == port
    with socket.create_server(("127.0.0.1", port)):
        assert PortBook(tmp_path / "ports").port("web") != port


@pytest.mark.stack
def test_a_new_registry_ends_leftovers_but_no_stranger_with_a_recorded_id(tmp_path):
    left, stranger = (subprocess.Popen(["sleep", "600"], start_new_session=True) for _ in range(2))
    earlier = ProcessRegistry(tmp_path)
    try:
        earlier.add(left.pid)
        (record,) = tmp_path.glob(f"*/{left.pid}")
        record.with_name(str(stranger.pid)).write_text(record.read_text() + "0")
        ProcessRegistry(tmp_path).close()
        assert (left.wait(30), stranger.poll()) == (-9, None)
    finally:
        earlier.close()
        for process in (left, stranger):
            process.kill()
            process.wait()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"nodes": -1}, "cannot be negative"),
        ({"nodes": [NodeSpec("a"), NodeSpec("a")]}, "same name: a"),
        ({"flags": {"kubelet": []}}, "'kubelet' is none of the components"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(tmp_path, options, complaint):
    with pytest.raises(SandboxError, match=complaint):
        Sandbox(tmp_path, **options)


@pytest.mark.stack
def test_discovery_is_light():
    script = "import sys, orchestrator.sandbox.discovery; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"aiohttp", "cryptography", "psutil", "rattler"} & set(modules)
