"""What is taken from a folder, and what may be written into one."""

import gc
import gzip
import json
import os
import shutil
import subprocess
import weakref

import httpx
import pytest

from muster import Client
from muster.client.ignores import Ignores
from muster.client.operations import HttpRequest
from muster.errors import InvalidJob
from muster.files.folder import walk, write
from muster.files.listing import FILE, LINK, FileEntry, decode, encode
from muster.manifests import read_job
from muster.manifests.checks.artifacts import file_layout
from tests.support.files import read_files, write_files


def taken(root, warnings=None):
    warn = [].append if warnings is None else warnings.append
    return {entry.path: entry for entry in walk(root, "", warn, Ignores(root))}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("start", ["", "app"])
def test_the_files_are_those_that_git_would_add(tmp_path, start):
    names = """a.py a.log keep.log build/x app/build/x app/b.log app/data/big app/data/small.csv
        app/deep/data/c app/.env app/top top app/docs/a/b.md app/docs/b.txt app/secret
        app/cache/keep.log"""
    rules = {
        ".gitignore": "*.log\n!keep.log\nbuild/\n/top\n.env  \n# a.py\ncache\n",
        "app/.gitignore": "\ufeff/data/*\r\n!/data/*.csv\r\n!b.log\r\ndocs/**/*.md\r\n",
    }
    write_files(tmp_path, dict.fromkeys(names.split(), "x") | rules)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    write_files(tmp_path, {".git/info/exclude": "secret\n"})
    git = ["git", "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard"]
    expected = subprocess.check_output(git, cwd=tmp_path / start, text=True).split()
    assert sorted(taken(tmp_path / start)) == sorted(expected)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("*\n!*/\n!*.py", ""),
        ("data/**\n!data/**/\n!.gitkeep", ""),
        ("data/**/", ""),
        ("*.csv", "!raw/"),
        ("*.csv", "!*/"),
        ("[[:alpha:]].csv", ""),
        ("data\\raw\\\n!\n[\n/\n.env", ""),
        ("\\#x\nIcon\r\r\n{a,b}.py", ""),
    ],
)
def test_a_rule_for_a_folder_says_nothing_of_its_files(tmp_path, outer, inner):
    names = "a.py .env #x Icon src/m/b.py data/.gitkeep data/x.csv data/raw/.gitkeep data/raw/y.csv"
    rules = {".gitignore": outer, "data/.gitignore": inner}
    write_files(tmp_path, dict.fromkeys(names.split(), "x") | rules)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    git = ["git", "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard"]
    expected = subprocess.check_output(git, cwd=tmp_path, text=True).split()
    assert sorted(taken(tmp_path)) == sorted(expected)


def test_an_ignored_folder_can_be_uploaded_and_musterignore_has_the_last_word(tmp_path):
    rules = {".git/x": "", ".gitignore": "build/\n*.so\n", ".musterignore": "!a.so\n.*ignore\n"}
    write_files(tmp_path, rules | dict.fromkeys(["a.so", "b.so", "build/c.so"], ""))
    assert [*taken(tmp_path)] == ["a.so"]
    assert [*taken(tmp_path / "build")] == ["c.so"]


def test_links_stay_inside_or_are_left_out(tmp_path):
    root = write_files(tmp_path / "root", {"a/file": "x"})
    for name, target in {
        "a/in": root / "a/file",
        "a/up": "..",
        "out": "..",
        "b": "a/up/..",
    }.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    entries = taken(root, warnings := [])
    assert {path: each.target for path, each in entries.items() if each.kind == LINK} == {
        "a/in": "file",
        "a/up": "..",
    }
    assert [text.split()[0] for text in warnings] == ["'b'", "'out'", "'pipe'"]
    assert len(decode(encode(each._replace(size=0) for each in entries.values()))) == 3


def link(path, target):
    return FileEntry(path, LINK, target=target)


@pytest.mark.parametrize(
    "entries",
    [
        *([FileEntry(path, FILE)] for path in ("../x", "/x", "a/../../x", "", "a//b", "a\0")),
        *([link("a/b", target)] for target in ("/etc", "../..", "c/../../..", "", "c/..")),
        [link("a", "."), link("a/b", "..")],
        [FileEntry("a", FILE, size=5)],
        [FileEntry("a", FILE, size=-1)],
        [FileEntry("a", "device")],
        [FileEntry("a", FILE, 1, 0, ("../x",))],
    ],
)
def test_a_listing_that_leads_out_or_lies_is_refused(entries):
    with pytest.raises(InvalidJob, match="the list of files is refused"):
        decode(encode(entries))


def test_what_is_no_listing_is_refused():
    lines = (json.dumps(["a", "file", 1, 0, [7], ""]), "{}", "[" * 5000, "7")
    for data in (b"text", encode([])[:-3], *(gzip.compress(line.encode()) for line in lines)):
        with pytest.raises(InvalidJob):
            decode(data)


def test_nothing_is_written_through_a_link_that_is_there(tmp_path):
    outside, root = write_files(tmp_path / "outside", {"file": "mine"}), tmp_path / "root"
    root.mkdir()
    (root / "folder").symlink_to(outside)
    (root / "file").symlink_to(outside / "file")
    for path in ("folder/file", "file"):
        write(root, FileEntry(path, FILE), [b"theirs"])
    assert read_files(outside) == {"file": "mine"}
    assert read_files(root) == {"folder/file": "theirs", "file": "theirs"}


def layout(directory=None, **fields):
    container = {"name": "a", "image": "a", **({"workingDir": directory} if directory else {})}
    tasks = [{"template": {"spec": {"containers": [container]}}}]
    return file_layout(read_job({"name": "a", "tasks": tasks, **fields}, suffix="a")[0], container)


def test_a_job_that_only_writes_keeps_its_working_directory():
    assert layout(artifacts=["./out/", "*.pt"]) == ({"/muster/work": ""}, ["out", "*.pt"])
    assert layout(artifacts=["/app/out"]) == ({"/app/out": "app/out"}, ["app/out"])
    assert layout("/app", artifacts=["out"]) == ({"/app/out": "out"}, ["out"])
    assert layout("/app", upload="0" * 64, artifacts=["/app/a.pt"]) == ({"/app": ""}, ["a.pt"])


@pytest.mark.parametrize("path", ["../x", "", "/", "/tmp", "/app/a.pt", "/data/out", "a**", "~/a"])
def test_an_artifact_that_cannot_be_kept_is_refused(path):
    with pytest.raises(InvalidJob, match="artifacts"):
        layout(artifacts=[path], volumes=[{"mountPath": "/data", "volumeClaimName": "data"}])


def test_a_reply_is_freed_without_the_collector():
    replies = []

    def answer(request):
        replies.append(weakref.ref(reply := httpx.Response(200, content=b"piece")))
        return reply

    gc.disable()
    try:
        with Client("http://localhost", "token") as client:
            client._http._transport = httpx.MockTransport(answer)
            assert client._send(HttpRequest("POST", "/", body=b"piece")) == b"piece"
            assert replies[0]() is None
    finally:
        gc.enable()
