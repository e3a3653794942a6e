"""What a container sees: its variables, folder and volumes."""

import json
import sys
from pathlib import Path

import pytest

from orchestrator.sandbox.agent.resources import pod_requests
from orchestrator.sandbox.agent.runtime.environment import expand
from orchestrator.sandbox.agent.runtime.volumes import path_rewriter
from tests.sandbox.pods import shell
from tests.support.waiting import wait_for

PRINT_ENV = "python -c 'import json, os, sys; print(json.dumps({**os.environ, \"\": sys.prefix}))'"


def test_variables_come_from_every_source_and_not_from_the_host(pods):
    pods.add("ConfigMap", "settings", data={"colour": "red", "size": "9"})
    pods.add("Secret", "keys", stringData={"key": "s3cret"})
    env = {
        "APP_size": "10",
        "NAME": {"fieldRef": {"fieldPath": "metadata.name"}},
        "LABEL": {"fieldRef": {"fieldPath": "metadata.labels['example.com/a']"}},
        "NODE": {"fieldRef": {"fieldPath": "spec.nodeName"}},
        "MILLIS": {"resourceFieldRef": {"resource": "requests.cpu", "divisor": "1m"}},
        "CPUS": {"resourceFieldRef": {"resource": "limits.cpu"}},
        "KEY": {"secretKeyRef": {"name": "keys", "key": "key"}},
        "JOINED": "$(NAME)/$(APP_colour)/$(LATER)/$$(NAME)",
        "LATER": {"configMapKeyRef": {"name": "absent", "key": "a", "optional": True}},
    }
    container = shell(
        PRINT_ENV,
        env=env,
        envFrom=[{"prefix": "APP_", "configMapRef": {"name": "settings"}}],
        resources={"requests": {"cpu": "250m"}},
    )
    pods.run("seer", container, metadata={"labels": {"example.com/a": "b"}})
    seen = json.loads(pods.output("seer"))
    assert {name: seen.get(name) for name in env} == {
        "APP_size": "10",
        "NAME": "seer",
        "LABEL": "b",
        "NODE": "node-0",
        "MILLIS": "250",
        "CPUS": "4",
        "KEY": "s3cret",
        "JOINED": "seer/red/$(LATER)/$(NAME)",
        "LATER": None,
    }
    assert (seen["HOSTNAME"], seen[""]) == ("seer", sys.prefix)
    assert not seen.keys() & {"PYTHONPATH", "PYTEST_VERSION", "KUBECONFIG"}


def test_a_container_waits_for_a_missing_secret(pods):
    pods.run("early", shell("echo $A", env={"A": {"secretKeyRef": {"name": "late", "key": "a"}}}))
    waiting = {"reason": "CreateContainerConfigError", "message": 'secret "late" not found'}
    pods.status(
        "early", lambda status: status["containerStatuses"][0]["state"]["waiting"] == waiting
    )
    pods.add("Secret", "late", stringData={"a": "here"})
    assert pods.output("early") == "here\n"


def test_a_working_directory_is_used_or_made_privately(pods, tmp_path):
    absent = tmp_path / "absent"
    pods.run("present", shell("pwd", workingDir=str(tmp_path)))
    pods.run("absent", shell("pwd", workingDir=str(absent)))
    assert pods.output("present") == f"{tmp_path}\n"
    assert pods.output("absent").endswith(f"/work{absent}\n")
    assert not absent.exists()


def test_volumes_are_simulated_warned_about_and_removed_with_the_pod(pods):
    pods.add("ConfigMap", "scripts", data={"hello": "#!/bin/sh\necho hello\n"})
    pods.add("Secret", "keys", stringData={"key": "s3cret\n"})
    volumes = [
        {"name": "scripts", "configMap": {"name": "scripts", "defaultMode": 0o755}},
        {"name": "keys", "secret": {"secretName": "keys"}},
        {"name": "tmp", "emptyDir": {}},
        {"name": "remote", "nfs": {"server": "localhost", "path": "/"}},
    ]
    mounts = [
        {"name": "scripts", "mountPath": "/scripts"},
        {"name": "keys", "mountPath": "/etc/key", "subPath": "key"},
        {"name": "tmp", "mountPath": "/tmp"},
        {"name": "remote", "mountPath": "/remote"},
    ]
    init = shell("/scripts/hello > /tmp/out", "init", volumeMounts=mounts)
    main = shell("cat $(OUT) /etc/key; echo $OUT", env={"OUT": "/tmp/out"}, volumeMounts=mounts)
    pods.run("mounted", main, initContainers=[init], volumes=volumes)
    greeting, key, out = pods.output("mounted").splitlines()
    assert (greeting, key, Path(out).read_text()) == ("hello", "s3cret", "hello\n")
    warnings = pods.warnings()
    assert warnings["MountSimulated"].endswith(": /scripts, /etc/key, /tmp")
    assert warnings["MountIgnored"].endswith(": /remote")
    pods.delete("mounted")
    wait_for(lambda: not Path(out).exists())


@pytest.mark.parametrize(
    ("text", "expanded"),
    [("$(A)$(A)", "11"), ("$$(A)", "$(A)"), ("$$$(A)", "$1"), ("$(B) $A $(", "$(B) $A $(")],
)
def test_expansion(text, expanded):
    assert expand(text, {"A": "1"}) == expanded


@pytest.mark.parametrize(
    ("text", "rewritten"),
    [
        ("ls /data /data/a '/data/deep/b'", "ls /pod/x /pod/x/a '/pod/y/b'"),
        ("--in=/data:/data/", "--in=/pod/x:/pod/x/"),
        ("/database /data.csv /my/data ./data ${ROOT}/data https://data", None),
    ],
)
def test_only_whole_mount_paths_are_rewritten(text, rewritten):
    rewrite = path_rewriter({"/data/": Path("/pod/x"), "/data/deep": Path("/pod/y")})
    assert rewrite(text) == (rewritten or text)


def cpu(amount, **fields):
    return {"resources": {"requests": {"cpu": amount}}, **fields}


@pytest.mark.parametrize(
    ("spec", "millicpus"),
    [
        ({}, 1500),
        ({"initContainers": [cpu("2"), cpu("1")]}, 2000),
        ({"initContainers": [cpu("1", restartPolicy="Always"), cpu("2")]}, 3000),
        ({"initContainers": [cpu("2"), cpu("1", restartPolicy="Always")]}, 2500),
        ({**cpu("3"), "overhead": {"cpu": "100m"}}, 3100),
    ],
)
def test_requests_are_counted_as_a_kubelet_counts_them(spec, millicpus):
    requests = pod_requests({"containers": [cpu("1"), cpu("500m")], **spec})
    assert requests == {"pods": 1, "cpu": millicpus}
