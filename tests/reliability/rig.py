"""Two replicas on a sandbox of their own, behind the fault proxy and under the watcher."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from orchestrator.sandbox.components import COMPONENTS
from tests.reliability.proxy import Proxy
from tests.reliability.watcher import Watcher
from tests.support.batch import Temporal
from tests.support.service import Replica, set_up
from tests.support.stack import Kube
from tests.support.waiting import wait_for

LEASE_SECONDS = 5
CAPPED_QUEUE, CAPPED_CPUS = "capped", 6


class Rig:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.kube = Kube(sandbox)
        self.temporal = Temporal(sandbox)
        self.proxy = Proxy(sandbox)
        limits = {node.name: int(node.cpu) for node in sandbox.nodes} | {CAPPED_QUEUE: CAPPED_CPUS}
        self.watcher = Watcher(sandbox.api_url, sandbox.ca_file, sandbox.token, limits)
        self.replicas = {
            name: Replica(
                sandbox,
                name,
                KUBECONFIG=self.proxy.kubeconfig_for(name),
                MUSTER_LEASE_SECONDS=str(LEASE_SECONDS),
            )
            for name in ("replica-a", "replica-b")
        }
        self._starter = ThreadPoolExecutor(2)
        self._starting = {}
        self._running = set()
        set_up(sandbox)
        self.create_queue(CAPPED_QUEUE, CAPPED_CPUS)

    def create_queue(self, name, cpus, reclaimable=True):
        queue = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
        spec = {"reclaimable": reclaimable, "capability": {"cpu": str(cpus)}}
        self.kube.create(queue | {"metadata": {"name": name}, "spec": spec})

    def start(self, name):
        """In the background, as a Deployment would."""
        self._running.add(name)
        self._starting[name] = self._starter.submit(self.replicas[name].start)

    def check(self):
        """Raises if a program has died by itself."""
        started = [name for name in self._running if self._starting[name].done()]
        for name in (*COMPONENTS, *started):
            self.sandbox.component(name).check()

    def kill(self, name):
        self._end(name, self.replicas[name].kill)

    def stop(self, name):
        self._end(name, self.replicas[name].stop)

    def _end(self, name, how):
        self._starting[name].result()
        how()
        self._running.discard(name)

    def pause(self, name):
        self._starting[name].result()
        os.kill(self.sandbox.component(name).pid, signal.SIGSTOP)

    def resume(self, name):
        os.kill(self.sandbox.component(name).pid, signal.SIGCONT)

    def restore(self):
        """Returns the leader and the follower, once both are ready."""
        for name in self.replicas.keys() - self._running:
            self.start(name)
        for name, replica in self.replicas.items():
            self._starting[name].result()
            self.resume(name)
            wait_for(replica.ready, explain=self.log_tail)
        leader = self.leader()
        return leader, self.other(leader)

    def reconfigure(self, **env):
        """Stops the replicas. `restore` starts them with these settings."""
        for name in list(self._running):
            self.stop(name)
        for replica in self.replicas.values():
            replica.env |= env

    @contextmanager
    def in_native_mode(self):
        """kube-scheduler knows neither gangs nor queues, so the watcher expects neither."""

        def restart(enabled):
            for name in list(self._running):
                self.stop(name)
            for replica in self.replicas.values():
                replica.env["ENABLE_VOLCANO_SCHEDULER"] = str(enabled).lower()
            self.watcher.gangs_start_together = enabled

        restart(False)
        del self.watcher.limits[CAPPED_QUEUE]
        try:
            yield
        finally:
            self.watcher.limits[CAPPED_QUEUE] = CAPPED_CPUS
            restart(True)

    def leader(self):
        """Waits for a replica to renew the Lease."""
        since = time.monotonic()
        return wait_for(lambda: self.lease_writes(since)[-1].replica, explain=self.log_tail)

    def lease_writes(self, since=0):
        calls = (call for call in list(self.proxy.calls) if "/leases" in call.path)
        return [c for c in calls if c.writes and c.status in (200, 201) and c.time > since]

    def lease(self):
        return self.kube.get("Lease", "muster-scheduler", "muster-system")["spec"]

    def other(self, name):
        return next(other for other in self.replicas if other != name)

    def leftovers(self, namespace):
        kinds = ("PodGroup", "Pod", "Service", "Secret")
        found = [(kind, o) for kind in kinds for o in self.kube.list(kind, namespace)]
        return [f"{kind} {o['metadata']['name']}" for kind, o in found] + self.watcher.alive()

    def log_tail(self):
        return "\n".join(f"{n}:\n{replica.log_tail()}" for n, replica in self.replicas.items())

    def close(self):
        with ExitStack() as stack:
            for close in (self.kube.http.close, self.watcher.close, self.proxy.close):
                stack.callback(close)
            for name in list(self._running):
                stack.callback(self.kill, name)
