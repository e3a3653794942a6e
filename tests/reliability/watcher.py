"""Checks the promises from outside, on pods and on their processes. It imports none of Muster.

Pods are followed by a watch on the API server. Each pod's process connects to the watcher when it
starts, and the kernel closes that connection when it dies, so no overlap is too short to be seen.
"""

import json
import select
import socket
import ssl
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass

import httpx

PARTIAL_GANG_SECONDS = 120
FOREVER = 3600

# On SIGTERM it lingers and then exits with 0, as a program that saves a checkpoint does.
_SCRIPT = """\
trap 'sleep 0.3; exit 0' TERM
exec 3<>/dev/tcp/127.0.0.1/{port}
echo "$MUSTER_JOB $MUSTER_ATTEMPT $MUSTER_TASK/$MUSTER_INDEX $NODE {cpus} {queue}" >&3
read -t {seconds} -u 3
echo done >&3
exit $(( {exit_code} ))
"""


@dataclass
class Member:
    """A pod, or its process."""

    job: str
    attempt: int
    place: str
    node: str | None
    cpus: int
    queue: str
    minimum: int = 1
    done: bool = False


class Watcher:
    def __init__(self, api_url, ca_file, token, limits):
        """`limits` has the CPUs of each node, and of each queue with a capability."""
        self.limits = limits
        self.gangs_start_together = True
        self.violations = []
        self.processes = []
        self.pods_seen = set()
        self.longest_partial_gang = 0.0
        self._lock = threading.RLock()
        self._live_pods = {}
        self._created, self._bound = defaultdict(set), defaultdict(set)
        self._listed = set()
        self._partial_since = {}
        self._connections = {}
        self._written_off = set()
        self._removed_nodes = set()
        self._released = set()
        self._closed = False
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self._http = httpx.Client(
            base_url=api_url,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=ca_file),
            trust_env=False,
            timeout=30,
        )
        for duty in (self._follow_pods, self._follow_processes):
            threading.Thread(target=self._guard, args=[duty], daemon=True).start()

    def task(self, replicas=1, seconds=0.2, exit_code=0, cpus=1, minimum=None, queue="default"):
        """A watched task. `exit_code` is shell arithmetic, and `minimum` is the job's."""
        port = self._listener.getsockname()[1]
        script = _SCRIPT.format(
            port=port, cpus=cpus, queue=queue, seconds=seconds, exit_code=exit_code
        )
        container = {
            "name": "main",
            "image": "bash",
            "command": ["bash", "-c", script],
            "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            "resources": {"requests": {"cpu": str(cpus)}},
        }
        template = {
            "metadata": {"labels": {"watched": queue, "minimum": str(minimum or replicas)}},
            "spec": {"containers": [container], "terminationGracePeriodSeconds": 5},
        }
        return {"name": "main", "replicas": replicas, "template": template}

    def forget(self):
        """It knows jobs by name alone, and the next test may use the same names."""
        with self._lock:
            for past in (self.violations, self.processes, self._released):
                past.clear()

    def release(self, job):
        """Lets the job's processes end, now and in later attempts."""
        with self._lock:
            self._released.add(job)
            for connection, process in self._connections.items():
                if process.job == job:
                    _let_end(connection)

    def release_one(self, job):
        with self._lock:
            mine = (pair for pair in self._connections.items() if pair[1].job == job)
            _let_end(min(mine, key=lambda pair: pair[1].place)[0])

    def etcd_restored(self):
        """Nodes kill the pods that etcd no longer has, but each only when it has caught up."""
        with self._lock:
            self._written_off |= self._connections.keys()

    def node_removed(self, node):
        """Deleting a Node declares its machine dead, so its processes no longer count."""
        with self._lock:
            self._removed_nodes.add(node)
            self._written_off |= {c for c, p in self._connections.items() if p.node == node}

    def node_restored(self, node):
        self._removed_nodes.discard(node)

    def alive(self, job=None):
        with self._lock:
            return [p for p in self._connections.values() if job in (None, p.job)]

    def ran_to_the_end(self, job, attempt=None):
        """The members whose process was not cut short."""
        ran = (p for p in list(self.processes) if p.job == job and p.done)
        return {p.place for p in ran if attempt in (None, p.attempt)}

    def close(self):
        self._closed = True

    def _guard(self, duty):
        try:
            duty()
        except Exception as error:
            self._violation(f"the watcher broke: {error!r}")

    def _follow_processes(self):
        with self._listener:
            while not self._closed:
                ready, _, _ = select.select([self._listener, *self._connections], [], [], 0.2)
                with self._lock:
                    self._read_processes()
                    if self._listener in ready:
                        self._meet_process(self._listener.accept()[0])
                    self._time_partial_gangs()

    def _meet_process(self, connection):
        with connection.makefile("rb", buffering=0) as lines:
            greeting = lines.readline().decode().split()
        if not greeting:
            return connection.close()
        job, attempt, place, node, cpus, queue = greeting
        process = Member(job, int(attempt), place, node, int(cpus), queue)
        connection.setblocking(False)
        self._connections[connection] = process
        self.processes.append(process)
        if node in self._removed_nodes:
            self._written_off.add(connection)
        self._read_processes()
        counted = [p for c, p in self._connections.items() if c not in self._written_off]
        self._judge("processes", counted)
        if job in self._released and connection in self._connections:
            _let_end(connection)
        return None

    def _read_processes(self):
        for connection, process in list(self._connections.items()):
            try:
                while connection.recv(64):
                    process.done = True
            except BlockingIOError:
                continue
            except ConnectionResetError:
                pass
            del self._connections[connection]
            connection.close()

    def _follow_pods(self):
        version, wanted = None, {"labelSelector": "watched"}
        with self._http:
            while not self._closed:
                try:
                    version = version or self._list_pods(wanted)
                    watch = {"watch": "true", "resourceVersion": version, "timeoutSeconds": 20}
                    with self._http.stream("GET", "/api/v1/pods", params=wanted | watch) as events:
                        for event in map(json.loads, events.raise_for_status().iter_lines()):
                            if event["type"] == "ERROR":
                                version = None
                                break
                            version = event["object"]["metadata"]["resourceVersion"]
                            with self._lock:
                                self._meet_pod(event["object"], event["type"] == "DELETED")
                                self._judge("pods", self._live_pods.values())
                except httpx.HTTPError:
                    version = None  # etcd may come back older.
                time.sleep(0.1)

    def _list_pods(self, wanted):
        listed = self._http.get("/api/v1/pods", params=wanted).raise_for_status().json()
        with self._lock:
            self._live_pods.clear()
            self._listed |= {(pod.job, pod.attempt) for pod in map(_member, listed["items"])}
            for pod in listed["items"]:
                self._meet_pod(pod, deleted=False)
            self._judge("pods", self._live_pods.values())
        return listed["metadata"]["resourceVersion"]

    def _meet_pod(self, raw, deleted):
        pod, name, uid = _member(raw), raw["metadata"]["name"], raw["metadata"]["uid"]
        gang = pod.job, pod.attempt
        self.pods_seen.add(uid)
        self._created[gang].add(uid)
        if raw["status"].get("reason", "").startswith("OutOf"):
            self._violation(f"node {pod.node} had no room for pod {name}")
        if pod.node:
            self._bound[gang].add(uid)
            # Only an unbroken watch shows the order of events.
            if len(self._created[gang]) < pod.minimum and gang not in self._listed:
                self._violation(f"pod {name} was bound before its gang existed")
        if deleted or not pod.node or raw["status"]["phase"] in ("Succeeded", "Failed"):
            self._live_pods.pop(uid, None)
        else:
            self._live_pods[uid] = pod

    def _judge(self, what, members):
        used, attempts, copies = Counter(), defaultdict(set), Counter()
        for member in members:
            used.update({member.node: member.cpus, member.queue: member.cpus})
            attempts[member.job].add(member.attempt)
            copies[member.job, member.attempt, member.place] += 1
        for name, limit in self.limits.items():
            if used[name] > limit:
                self._violation(f"{what} overcommit {name}: {used[name]} of {limit} CPUs")
        for job, alive in attempts.items():
            if len(alive) > 1:
                self._violation(f"{what} of attempts {sorted(alive)} of {job} are alive together")
        for (job, _, place), count in copies.items():
            if count > 1:
                self._violation(f"{count} {what} are member {place} of {job}")

    def _time_partial_gangs(self):
        now = time.monotonic()
        minima = {(pod.job, pod.attempt): pod.minimum for pod in self._live_pods.values()}
        partial = [gang for gang, minimum in minima.items() if len(self._bound[gang]) < minimum]
        self._partial_since = {gang: self._partial_since.get(gang, now) for gang in partial}
        for (job, attempt), since in self._partial_since.items():
            self.longest_partial_gang = max(self.longest_partial_gang, now - since)
            if now - since > PARTIAL_GANG_SECONDS and self.gangs_start_together:
                self._violation(f"attempt {attempt} of {job} stays partly bound")

    def _violation(self, text):
        if text not in self.violations:
            self.violations.append(text)


def _let_end(connection):
    with suppress(OSError):
        connection.send(b"\n")


def _member(pod):
    labels, container = pod["metadata"]["labels"], pod["spec"]["containers"][0]
    env = {variable["name"]: variable.get("value") for variable in container["env"]}
    return Member(
        job=env["MUSTER_JOB"],
        attempt=int(env["MUSTER_ATTEMPT"]),
        place=f"{env['MUSTER_TASK']}/{env['MUSTER_INDEX']}",
        node=pod["spec"].get("nodeName"),
        cpus=int(container["resources"]["requests"]["cpu"]),
        queue=labels["watched"],
        minimum=int(labels["minimum"]),
    )
