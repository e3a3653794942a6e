"""Folders go into jobs and files come out, on the sandbox."""

import asyncio
import base64
import json
import os
import random
import re
import sqlite3
import time
from contextlib import ExitStack, closing, suppress

import httpx
import pytest

from muster import AsyncClient, Client
from muster.errors import InvalidJob, JobNotFound
from muster.files.listing import FILE, FileEntry, digest_of, encode
from muster.models.wire import Forbidden
from muster.values.quantity import parse_quantity
from tests.cli.running import muster
from tests.support.batch import job, task
from tests.support.files import (
    check_crash_is_remembered_at_a_stop,
    check_crash_tears_no_checkpoint,
    check_files_outlive_every_ending,
    check_last_save_waits_for_the_archive,
    check_preempted_job_resumes,
    read_files,
    with_tls,
    write_files,
)
from tests.support.rights import grant
from tests.support.waiting import wait_for


def shell(name, script, *options, code=0):
    return muster(
        "submit", "--name", name, "--cpu=100m", *options, "--", "sh", "-c", script, code=code
    )


def test_a_preempted_job_resumes_and_its_files_come_out(client, tmp_path):
    check_preempted_job_resumes(muster, client, tmp_path, "4", replicas=3)


def test_a_crash_tears_no_checkpoint(client, kube, tmp_path):
    check_crash_tears_no_checkpoint(muster, client, kube, tmp_path)


@pytest.mark.long
def test_a_last_save_waits_for_the_archive(client, sandbox, tmp_path):
    check_last_save_waits_for_the_archive(muster, client, sandbox, tmp_path)


@pytest.mark.long
def test_files_outlive_every_ending(client, tmp_path):
    check_files_outlive_every_ending(muster, client, tmp_path)


@pytest.mark.long
def test_a_slow_last_save_is_outside_the_run_limit_and_the_grace(client, sandbox, tmp_path):
    """The archive takes no writes until both have passed."""
    go, stopped = tmp_path / "go", tmp_path / "signalled"
    script = f"echo ready; until [ -e {go} ]; do sleep 0.2; done; echo last > a"
    shell("timely", script, "--artifact=a", "--run-limit=20s")
    ends_job = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    tasks = task(script, name="first", policies=ends_job), task("exec sleep 3600", name="other")
    client.submit(job("hosts", *tasks, artifacts=["a"], runLimit="20s"))
    limit_at = time.time() + 22
    script = f"trap 'echo last > a; touch {stopped}; exit' TERM; echo ready; sleep 3600 & wait"
    shell("stopped", script, "--artifact=a", "--grace=1s")
    wait_for(lambda: all("ready" in client.logs(name) for name in ("timely", "hosts", "stopped")))
    with ExitStack() as stack:
        for file in sandbox.directory.rglob("archive.db"):
            stack.enter_context(closing(sqlite3.connect(file))).execute("BEGIN IMMEDIATE")
        go.touch()
        muster("cancel", "stopped")
        wait_for(stopped.exists)
        wait_for(lambda: time.time() > max(limit_at, stopped.stat().st_mtime + 5))
        assert client.status("timely").phase == "Running"
    assert client.wait("hosts", timeout=90).phase == "Succeeded"
    for name, phase in (("stopped", "Cancelled"), ("timely", "Succeeded")):
        ended = client.wait(name, timeout=90)
        assert (ended.phase, ended.warnings) == (phase, [])
        assert muster("download", name, tmp_path / name).err == ""
        assert read_files(tmp_path / name) == {"a": "last\n"}


@pytest.mark.long
def test_an_outage_that_outlasts_the_last_save_fails_no_job_and_shows(client, sandbox, tmp_path):
    go, common = tmp_path / "go", ("--artifact=a", "--grace=1s")
    script = f"echo ready; until [ -e {go} ]; do sleep 0.2; done; echo last > a"
    shell("ends", script, *common, "--array=1", "--run-limit=20s")  # Its kubelet then stops it.
    shell("stopped", "echo last > a; echo ready; exec sleep 3600", *common)
    wait_for(lambda: all("ready" in client.logs(name) for name in ("ends", "stopped")))
    with ExitStack() as stack:
        for file in sandbox.directory.rglob("archive.db"):
            stack.enter_context(closing(sqlite3.connect(file))).execute("BEGIN IMMEDIATE")
        go.touch()
        muster("cancel", "stopped")
        ends = [client.wait(name, timeout=150) for name in ("ends", "stopped")]
    assert [each.phase for each in ends] == ["Succeeded", "Cancelled"]
    for each in ends:
        (warning,) = each.warnings
        assert "last save was not finished in attempt 1" in warning and each.name in warning
        assert "before its last save" in muster("download", each.name, tmp_path / "got").err
    assert "last save was not finished" in muster("wait", "ends").err
    shell("next", "true", "--files-from=ends", "--wait", code=1)
    assert "before its last save" in client.status("next").failure.message


def test_one_containers_crash_is_remembered_when_the_pod_is_stopped(client, tmp_path):
    check_crash_is_remembered_at_a_stop(muster, client, tmp_path)


@pytest.mark.long
def test_a_lost_pod_leaves_its_growing_log_to_the_next(client, kube, tmp_path):
    script = """
        [ $MUSTER_ATTEMPT = 1 ] || { echo resumed >> out/log; ls out; exit; }
        mkdir out; while :; do echo step >> out/log; printf '\\0' >> out/half; sleep 0.1; done
    """
    shell("grows", script, "--artifact=out")

    def saved():
        with suppress(JobNotFound):
            warnings = client.download("grows", tmp_path / "early", force=True).warnings
            return any("'out/log' was still growing" in text for text in warnings)

    wait_for(saved, timeout=300)
    kube.delete("Pod", "grows-worker-0", client.namespace, grace=0)
    (warning,) = client.wait("grows", timeout=120).warnings
    assert "last save was not finished in attempt 1" in warning
    log = client.logs("grows", attempt=2)
    assert log.endswith("\nlog\n") and "\nhalf\n" not in log and "only `muster download`" in log
    assert "'out/half' was still being written" in muster("download", "grows", tmp_path).err
    assert re.fullmatch("(step\n){10,}resumed\n", (tmp_path / "out/log").read_text())


@pytest.mark.long
def test_a_full_namespace_refuses_jobs_that_would_lose_their_files(client, service):
    with service.reconfigured(MUSTER_MAX_NAMESPACE_FILES_SIZE="1Ki"):
        shell("fills", "head -c 2000 /dev/zero > a", "--artifact=a", "--wait", code=74)
        assert "used up its 1 KiB" in shell("more", "true", "--artifact=a", code=1).err
        shell("plain", "true", "--wait")


def test_a_folder_comes_back_as_it_went_and_is_sent_once(client, tmp_path):
    large = random.Random(1).randbytes(9 << 20)
    odd = ["ünï code $(HOME) *", "-rf", "new\nline", os.fsdecode(b"latin\xe9")]
    files = {"large": large, "copy": large, "empty": "", ".gitignore": ".env\n", ".env": "secret"}
    project = write_files(tmp_path / "project", files | {name: ascii(name) for name in odd})
    (project / "folder").mkdir()
    (project / "link").symlink_to("large")
    os.utime(project / "large", (1e9, 1e9))
    assert (
        "9 MiB sent"
        in shell("all", "true", "--upload", project, "--artifact=.", "--artifact=typo", "-w").err
    )
    assert "nothing new" in shell("held", "true", "--upload", project, "--hold").err

    got = tmp_path / "got"
    assert muster("download", "all", got, "-o", "json").json()["size"] > 18 << 20
    assert {*os.listdir(got)} == {*os.listdir(project)} - {".env"}
    assert (got / "copy").read_bytes() == large and (got / "large").stat().st_mtime == 1e9
    assert os.readlink(got / "link") == "large" and (got / "folder").is_dir()

    assert "there is no 'typo'" in muster("download", "all", got).err
    (got / "empty").write_text("my notes")
    (got / "copy").unlink()
    assert "'empty'" in muster("download", "all", got, code=1).err
    assert (got / "empty").read_text() == "my notes" and not (got / "copy").exists()
    muster("download", "all", got, "--force")
    assert (got / "empty").read_text() == "" and (got / "copy").exists()


@pytest.mark.long
def test_the_sidecar_is_charged_and_uses_tls(client, service, tmp_path, monkeypatch):
    with with_tls(service, tmp_path, monkeypatch, MUSTER_FILES_CPU="50m"), Client() as secure:
        shell("safe", "echo safe > a; exec sleep 3600", "--artifact=a", "--memory=1Gi")
        wait_for(lambda: secure.status(f"{client.namespace}/safe").phase == "Running")
        (node,) = (each for each in secure.nodes() if f"{client.namespace}/safe" in each.jobs)
        used = [parse_quantity(node.allocated[name]) for name in ("cpu", "memory")]
        assert used == [parse_quantity("200m"), parse_quantity("1088Mi")]
        muster("cancel", "safe")
        muster("wait", "safe", code=1)
        muster("download", "safe", tmp_path / "got")
    assert read_files(tmp_path / "got") == {"a": "safe\n"}


def test_a_folder_over_the_limit_is_refused_unread(client, tmp_path):
    with (write_files(tmp_path, {"data/huge": ""}) / "data/huge").open("wb") as sparse:
        sparse.truncate(1 << 40)
    refusal = shell("big", "true", "--upload", tmp_path, code=1).err
    assert "more than 2 GiB" in refusal and "'data'" in refusal
    assert "not a folder" in shell("typo", "true", "--upload", tmp_path / "no", code=1).err
    assert client.jobs() == []


def test_a_script_gets_a_sweeps_files_and_keeps_its_output(client, tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path / "project", {"job.sh": SCRIPT, "word": "sum"}))
    shell("parts", "echo $MUSTER_INDEX > part", "--array=1,2", "--artifact=part")
    sent = muster("sbatch", "-o", "json", "--upload", ".", "--files-from=parts", "job.sh").json()
    assert client.wait(sent["name"], timeout=60).phase == "Succeeded", client.logs(sent["name"])
    muster("download", sent["number"], tmp_path / "got")
    assert read_files(tmp_path / "got") == {f"log.{sent['number']}": "sum\n", "all": "1\n2\n"}
    muster("download", "parts", tmp_path / "parts")
    assert read_files(tmp_path / "parts") == {"worker-1/part": "1\n", "worker-2/part": "2\n"}
    muster("download", "parts", tmp_path / "one", "--index=2")
    assert read_files(tmp_path / "one") == {"part": "2\n"}


SCRIPT = """\
#!/bin/sh
#SBATCH -o log.%j
#SBATCH --artifact all
echo $(cat word); cat */part > all
"""


@pytest.mark.long
def test_bsub_uploads_and_a_rerun_has_the_same_folder(client, tmp_path):
    project = write_files(tmp_path / "project", {"word": "first"})
    words = "--upload", project, "--artifact=copy", "-E", "test -e word", "cp word copy"
    muster("bsub", "-K", "-J", "copy", *words)
    write_files(project, {"word": "second"})
    muster("rerun", "copy", "--name=again", "--wait")

    async def download():
        async with AsyncClient(namespace=client.namespace) as other:
            assert len(await other.upload(project)) == 64
            return await other.download("again", tmp_path / "got")

    assert asyncio.run(download()).files == ["copy"]
    assert read_files(tmp_path / "got") == {"copy": "first"}


@pytest.mark.long
def test_a_gang_resumes_from_its_first_pods_latest_checkpoint(client, tmp_path):
    script = """
        mkdir -p out; echo "$MUSTER_ATTEMPT saw $(cat out/step)" >> out/seen-$MUSTER_RANK
        [ $MUSTER_RANK = 1 ] || echo $MUSTER_ATTEMPT > out/step
        echo ready $MUSTER_ATTEMPT; [ $MUSTER_ATTEMPT = 3 ] || exec sleep 3600
    """
    shell("gang", script, "--replicas=2", "--artifact=out")
    for attempt in (1, 2):
        wait_for(lambda: client.logs("gang").count(f"ready {attempt}") == 2)  # noqa: B023
        muster("requeue", "gang")
    muster("wait", "gang")
    client.download("gang", tmp_path, index=1)
    assert [*read_files(tmp_path)] == ["out/seen-1"]
    assert (tmp_path / "out/seen-1").read_text().splitlines()[1] == "2 saw 1"
    assert (tmp_path / "out/seen-1").read_text().splitlines()[2] in ("3 saw 2", "3 saw 3")


def test_a_digest_or_a_token_reaches_only_its_own_files(client, service, kube, tmp_path):
    namespace, secret = client.namespace, b"the other job's"
    theirs = client.upload(write_files(tmp_path / "theirs", {"secret": secret}))
    shell("other", "true", "--upload", tmp_path / "theirs", "--artifact=secret")
    mine = write_files(tmp_path / "mine", {"a": "mine"})
    shell("mine", "exec sleep 3600", "--upload", mine, "--artifact=a", "--grace=1s")
    muster("wait", "other")
    wait_for(lambda: client.pods("mine")[0].state == "Running")

    pod = kube.get("Pod", "mine-worker-0", namespace)
    assert "mine-files" not in json.dumps(pod["spec"]["containers"])
    token = base64.b64decode(kube.get("Secret", "mine-files", namespace)["data"]["token"]).decode()
    own = {
        "Authorization": f"Bearer {token}",
        "Muster-Pod": f"mine-worker-0/{pod['metadata']['uid']}",
    }

    def post(path, body="", name="mine", **headers):
        url = f"{service.url}/api/v1/pod-files/{namespace}/{name}/{path}"
        return httpx.post(url, content=body, headers=own | headers, trust_env=False)

    assert post("content?source=upload", digest_of(b"mine")).text == "mine"
    wanted, scope = digest_of(secret), f"artifacts/{client.status('other').uid}/worker/0"
    for source in (
        "upload",
        scope,
        f"uploads/{kube.get('Namespace', namespace)['metadata']['uid']}",
    ):
        assert post(f"content?source={source}", wanted).status_code == 403
    listing = encode([FileEntry("a", FILE, len(secret), 0, (wanted,))])
    assert post("listing", listing).text == wanted
    assert post("start", name="other").status_code == 401
    assert post("start", Authorization="Bearer wrong").status_code == 401
    assert post("start", **{"Muster-Pod": "mine-worker-0/earlier"}).status_code == 401
    assert httpx.get(f"{service.url}/api/v1/jobs", headers=own, trust_env=False).status_code == 401

    neighbour = kube.create_namespace(f"{namespace}-b")
    rules = [{"apiGroups": ["scheduling.volcano.sh"], "resources": ["podgroups"], "verbs": ["*"]}]
    grant(kube, "default", neighbour, rules, "jobs", neighbour)
    grant(kube, "default", neighbour, [rules[0] | {"verbs": ["get"]}], "view", namespace)
    with Client(token=kube.token_for("default", neighbour), namespace=neighbour) as tenant:
        with pytest.raises(InvalidJob, match="no such upload"):
            tenant.submit({"name": "thief", "command": "cat secret", "upload": theirs})
        sent = []
        tenant.upload(tmp_path / "theirs", progress=lambda done, _: sent.append(done))
        assert sent == [len(secret)]
        with pytest.raises(Forbidden, match="pods/log"):
            tenant.download(f"{namespace}/other", tmp_path / "got")
        with pytest.raises(Forbidden, match="create"):
            tenant.upload(mine, namespace=namespace)
    kube.delete("Namespace", neighbour)


@pytest.mark.long
def test_limits_and_retention_in_native_mode(client, service, sandbox, tmp_path):
    settings = {"MUSTER_FILE_RETENTION": "3s", "MUSTER_MAX_ARTIFACT_SIZE": "1Ki"}
    folders = {name: write_files(tmp_path / name, {"a": name}) for name in ("held", "cron", "idle")}
    with service.reconfigured(**settings, ENABLE_VOLCANO_SCHEDULER="false"):
        shell("first", "echo first > b", "--artifact=b", "-w")
        scope = f"artifacts/{client.status('first').uid}"
        shell("held", "cat a b", "--upload", folders["held"], "--files-from=first", "--hold")
        shell("cron", "true", "--upload", folders["cron"], "--schedule=0 0 1 1 *")
        scheduled = client.upload(folders["cron"])
        client.upload(folders["idle"])

        shell("large", "head -c 2000 /dev/zero > a", "--artifact=a", "--wait", code=74)
        failure = client.status("large").failure
        assert failure.reason == "ArtifactsNotSaved" and "is 1 KiB" in failure.message
        warning = muster("download", "large", tmp_path / "large").err
        assert re.search("MUSTER_MAX_ARTIFACT_SIZE is 1 KiB; nothing was kept", warning)

        shell("next", "true", "--files-from=large", "--wait", code=1)
        assert client.status("next").attempts == 0

        def stored():
            files = (path for path in sandbox.directory.rglob("*") if "/store/" in str(path))
            return {path: path.read_bytes() for path in files if path.is_file()}

        assert b"cron" in stored().values()
        wait_for(lambda: b"idle" not in stored().values())
        client.submit({"name": "late", "command": "cat a", "upload": scheduled})
        muster("release", "held")
        muster("wait", "held", "late")
        assert (client.logs("held"), client.logs("late")) == ("heldfirst\n", "cron\n")
        client.delete_schedule("cron")
        assert any(scope in str(path) for path in stored())
        muster("delete", "held", "first")
        wait_for(lambda: not any(scope in str(path) for path in stored()))
        with pytest.raises(JobNotFound):
            client.download("first", tmp_path / "gone")
