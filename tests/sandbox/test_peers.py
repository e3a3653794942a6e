"""Members of a job reach each other, and jobs do not collide."""

import itertools
import json

import pytest

from orchestrator.sandbox.agent.runtime.peers import Peers, member_address
from tests.sandbox.pods import shell

MEMBERS = ["train-master-0", "train-worker-0", "train-worker-1"]
MASTER, WORKER, _ = (member_address("ml", "train", member) for member in MEMBERS)


def job(*environments):
    """A surveyed job whose members have these variables. Ports move to 20000, 20001..."""
    ports = itertools.count(20000)
    peers = Peers("ml", "train", lambda avoid: next(ports))
    pods = [
        {
            "metadata": {"name": f"{name}-2", "labels": {"muster.sh/job": "train", "id": name}},
            "spec": {"hostname": name, "subdomain": "train", "containers": [shell("", env=env)]},
        }
        for name, env in itertools.zip_longest(MEMBERS, environments)
    ]
    selectors = {"train": {"muster.sh/job": "train"}, "own": {"id": MEMBERS[1]}, "db": {"a": "b"}}
    services = [
        {"metadata": {"name": name}, "spec": {"selector": selector}}
        for name, selector in selectors.items()
    ]
    peers.survey(pods, services)
    return peers


def seen_by(peers, index, env, container=None):
    return peers.rewrite_environment(env, container or {}, MEMBERS[index])


@pytest.mark.parametrize(
    ("name", "value", "rewritten"),
    [
        ("A", "train-master-0.train", MASTER),
        ("A", "train-master-0.train.ml", MASTER),
        ("A", "train-master-0.train.ml.svc,train-worker-0.train", f"{MASTER},{WORKER}"),
        ("A", "tcp://train-master-0.train.ml.svc.cluster.local:80/x", f"tcp://{MASTER}:20000/x"),
        ("A", "own:8080", f"{WORKER}:20000"),
        ("A", "own.ml.svc", WORKER),
        ("MASTER_ADDR", "train", MASTER),
        ("A", "http://train/x", f"http://{MASTER}/x"),
        ("JOB_NAME", "train", None),
        ("SERVER_MODE", "train", None),
        ("DATA_URL", "s3://train/x", None),
        ("A", "train.py pre.train /out/train-master-0.train train-master-0.train.log", None),
        ("A", "train-master-0.train.elsewhere.svc", None),
        ("DB_HOST", "db:5432", None),
        ("MASTER_PORT", "23456", "20000"),
        ("PORT", "80", "20000"),
        ("REPORT", "80", None),
        ("ANY_PORT", "0", None),
    ],
)
def test_one_variable(name, value, rewritten):
    assert seen_by(job(), 1, {name: value}) == {name: rewritten or value}


def test_a_declared_port_moves_and_an_outside_servers_port_stays():
    env = {"LISTEN": "8080", "DB_HOST": "db", "DB_PORT": "5432"}
    seen = seen_by(job(), 0, env, {"ports": [{"containerPort": 8080}]})
    assert seen == env | {"LISTEN": "20000"}


def test_a_listener_and_its_caller_agree_whatever_the_spelling():
    listener, caller = {"PORT": "80"}, {"SERVER": "train-master-0.train:80"}
    peers = job(listener, caller)
    assert seen_by(peers, 0, listener) == {"PORT": "20000"}
    assert seen_by(peers, 1, caller) == {"SERVER": f"{MASTER}:20000"}


def test_members_named_with_one_port_each_get_their_own():
    listener = {"PORT": "80"}
    caller = {"ALL": "train-master-0.train:80,train-worker-0.train:80"}
    paired = {"CHIEF_HOST": "train-master-0.train", "CHIEF_PORT": "80"}
    peers = job(listener, listener, caller)
    assert [seen_by(peers, index, listener)["PORT"] for index in (0, 1)] == ["20000", "20001"]
    assert seen_by(peers, 2, caller) == {"ALL": f"{MASTER}:20000,{WORKER}:20001"}
    assert seen_by(peers, 2, paired) == {"CHIEF_HOST": MASTER, "CHIEF_PORT": "20000"}


def test_a_command_line_follows_the_environment():
    words = ["train", "--port", "80", "--master_port=80", "--epochs", "80", "--port=81", "own:81"]
    assert job({"PORT": "80"}).rewrite_command(words, MEMBERS[0]) == [
        *["train", "--port", "20000", "--master_port=20000", "--epochs", "80", "--port=81"],
        f"{WORKER}:81",
    ]


# Each member listens on its own TF_CONFIG entry, and rank 0 on MASTER_PORT too. Listening on
# 127.0.0.1 as well makes any two that share a port collide, as binding to all addresses would.
MEMBER = """
import json, os, socket, time
def listen(host, port):
    return socket.create_server((host, int(port))), socket.create_server(("127.0.0.1", int(port)))
def send(host, port, text):
    while (connection := socket.socket()).connect_ex((host, int(port))):
        time.sleep(0.02)
    connection.sendall(text.encode())
def receive(servers):
    print(servers[0].accept()[0].recv(99).decode(), flush=True)
rank, name = int(os.environ["RANK"]), os.environ["HOSTNAME"]
master = os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]
workers = [entry.split(":") for entry in json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"]]
own = listen(*workers[rank])
send(*workers[1 - rank], name)
receive(own)
if rank:
    send(*master, name)
else:
    receive(rendezvous := listen(*master))
    time.sleep(600)
"""


def test_two_jobs_with_the_same_ports_run_side_by_side(pods):
    for name in ("red", "blue"):
        label = {"muster.sh/job": name}
        pods.add("Service", name, spec={"clusterIP": "None", "selector": label})
        hosts = [f"{name}-w-{rank}.{name}.{pods.namespace}.svc" for rank in range(2)]
        cluster = json.dumps({"cluster": {"worker": [f"{host}:2222" for host in hosts]}})
        for rank in range(2):
            env = {"MASTER_ADDR": hosts[0], "MASTER_PORT": "23456", "TF_CONFIG": cluster}
            member = shell("", env=env | {"RANK": str(rank)}, command=["python", "-c", MEMBER])
            pod = f"{name}-w-{rank}"
            pods.run(pod, member, metadata={"labels": label}, hostname=pod, subdomain=name)
    for name in ("red", "blue"):
        assert pods.output(f"{name}-w-1") == f"{name}-w-0\n"
        pods.status(f"{name}-w-0", lambda _, n=name: pods.logs(f"{n}-w-0") == f"{n}-w-1\n" * 2)


def test_a_pod_can_opt_out(pods):
    metadata = {
        "labels": {"muster.sh/job": "notebook"},
        "annotations": {"sandbox.muster.sh/rewrite-peers": "false"},
    }
    pods.run("notebook", shell("echo $PORT", env={"PORT": "8888"}), metadata=metadata)
    assert pods.output("notebook") == "8888\n"
