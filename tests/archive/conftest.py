import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from activities.archive.database import Database
from activities.archive.store import FileStore
from tests.api.conftest import client, http, user  # noqa: F401
from tests.support.waiting import wait_for


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH; conda-forge has it")


@contextmanager
def server(command, log, **options):
    with open(log, "w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.send_signal(2)
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@pytest.fixture(scope="session")
def postgres():
    """Makes the URL of a new database."""
    initdb, (port,) = program("initdb"), free_ports(1)
    psycopg = pytest.importorskip("psycopg")
    with tempfile.TemporaryDirectory() as folder:
        account = {"user": "nobody"} if os.geteuid() == 0 else {}  # It will not run as root.
        if account:
            shutil.chown(folder, **account)
        data, password = f"{folder}/data", uuid.uuid4().hex
        Path(folder, "password").write_text(password)
        create = [initdb, "-N", "-D", data, "-U", "muster", "-E", "UTF8", "-A", "scram-sha-256"]
        create.append(f"--pwfile={folder}/password")
        subprocess.run(create, check=True, capture_output=True, cwd=folder, **account)
        command = [program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        url = f"postgresql://muster:{password}@127.0.0.1:{port}"

        def create_database():
            name = f"db{uuid.uuid4().hex}"
            try:
                with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
                    connection.execute(f"CREATE DATABASE {name}")
            except psycopg.OperationalError:
                return None
            return f"{url}/{name}"

        with server(command, f"{folder}/log", cwd=folder, **account):
            yield lambda: wait_for(create_database, explain=Path(folder, "log").read_text)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The settings for a SeaweedFS. With its keys and endpoint, the client asks nobody else."""
    folder, parts = tmp_path_factory.mktemp("s3"), ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    keys = {"AWS_ACCESS_KEY_ID": "muster", "AWS_SECRET_ACCESS_KEY": uuid.uuid4().hex}
    command = [program("weed"), "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1"]
    command += ["-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=64", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", *(f"-{name}={port}" for name, port in ports.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def answers():
        try:
            return httpx.get(f"{endpoint}/healthz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with server(command, folder / "log", env=os.environ | keys, cwd=folder):
        wait_for(answers, explain=(folder / "log").read_text)
        yield keys | {
            "MUSTER_STORE_URL": "s3://muster",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
        }


_REAL = pytest.param("servers", marks=[pytest.mark.long, pytest.mark.stack])


@pytest.fixture(params=["files", _REAL])
def kind(request):
    return request.param


@pytest.fixture
def database(kind, request, tmp_path):
    sqlite = f"sqlite:///{tmp_path}/archive.db"
    opened = Database(sqlite if kind == "files" else request.getfixturevalue("postgres")())
    yield opened
    opened.close()


@pytest.fixture
def store(kind, request, tmp_path, monkeypatch):
    if kind == "files":
        return FileStore(str(tmp_path / "store"))
    for name, value in request.getfixturevalue("s3").items():
        monkeypatch.setenv(name, value)
    return FileStore(f"s3://muster/{uuid.uuid4().hex}")
