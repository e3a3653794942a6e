"""Every way in which the chaos run breaks the stack."""

import random
import time
from contextlib import suppress

from tests.reliability.proxy import Delay, Refuse, lose_reply
from tests.reliability.rig import LEASE_SECONDS
from tests.support import backups
from tests.support.stack import KubeError
from tests.support.webhooks import dead_webhook

REPLICA_FAULTS = ("kill_leader", "kill_follower", "stop_leader", "pause_leader", "pause_follower")
STACK_FAULTS = ("restart_api_server", "restart_temporal", "remove_node")
PROXY_FAULTS = ("answer_429", "answer_500", "lose_replies", "delay", "cut_watches", "answer_410")
OBJECT_FAULTS = ("break_webhook", "spoil_records", "reset_workflows")
DATA_FAULTS = ("restore_temporal", "empty_temporal", "restore_etcd")
_PARTS = ("status", "request", "allocation", "gang", "owner", "ttl-seconds", "mode")


class Faults:
    """Each returns when its fault has been lifted, which is before the service has recovered."""

    def __init__(self, rig, batch, users, seed):
        self._rig, self._batch, self._users = rig, batch, users
        self._random = random.Random(seed)
        self._dice = random.Random(seed)

    def kill_leader(self):
        self._replace(self._leader(), self._rig.kill)

    def kill_follower(self):
        self._replace(self._rig.other(self._leader()), self._rig.kill)

    def stop_leader(self):
        self._replace(self._leader(), self._rig.stop)

    def pause_leader(self):
        self._pause(self._leader(), LEASE_SECONDS + 1)

    def pause_follower(self):
        self._pause(self._rig.other(self._leader()), 2)

    def restart_api_server(self):
        self._restart("kube-apiserver")

    def restart_temporal(self):
        self._restart("temporal")

    def remove_node(self):
        rig = self._rig
        node = rig.kube.get("Node", name := self._random.choice(rig.sandbox.nodes).name)
        rig.watcher.node_removed(name)
        rig.kube.delete("Node", name)
        self._last(2, 4)
        rig.kube.create(node | {"metadata": {"name": name, "labels": node["metadata"]["labels"]}})
        rig.watcher.node_restored(name)

    def answer_429(self):
        self._spoil(Refuse(429))

    def answer_500(self):
        self._spoil(Refuse(500))

    def lose_replies(self):
        self._spoil(lose_reply)

    def delay(self):
        self._spoil(Delay(self._random.uniform(1, 6)))

    def cut_watches(self):
        self._rig.proxy.end_watches()

    def answer_410(self):
        self._rig.proxy.end_watches(gone=True)

    def break_webhook(self):
        resources = self._random.choice([["podgroups"], ["pods"], ["pods/binding"]])
        operations = self._random.choice([["CREATE"], ["UPDATE"], ["CREATE", "UPDATE", "DELETE"]])
        hangs_for = self._random.choice([None, 2])
        with dead_webhook(self._rig.kube, self._batch.namespace, resources, operations, hangs_for):
            self._last(2, 4)

    def spoil_records(self):
        kube, namespace, spoilt = self._rig.kube, self._batch.namespace, []
        groups = kube.list("PodGroup", namespace)
        groups.sort(
            key=lambda group: (not group["metadata"].get("finalizers"), self._dice.random())
        )
        for metadata in (group["metadata"] for group in groups[:5] + groups[5:][-2:]):
            part = f"muster.sh/{self._dice.choice(_PARTS)}"
            change = {"resourceVersion": metadata["resourceVersion"], "annotations": {part: "7d"}}
            with suppress(KubeError):  # It has changed meanwhile.
                kube.patch("PodGroup", metadata["name"], {"metadata": change}, namespace)
                spoilt.append((metadata["name"], {part: metadata["annotations"].get(part)}))
        self._last(2, 4)
        for name, mended in spoilt:
            kube.patch("PodGroup", name, {"metadata": {"annotations": mended}}, namespace)

    def reset_workflows(self):
        with self._users.paused():
            for story in self._users.unfinished(self._dice)[:12]:
                if points := backups.reset_points(self._batch, story.name):
                    run_id = backups.reset(self._batch, story.name, self._dice.choice(points))
                    self._users.was_reset(story, run_id)

    def restore_temporal(self):
        backup = backups.back_up_temporal(self._rig.sandbox)
        with backups.outdating(self._rig):
            self._last(2, 5)
        with self._users.losing_temporal():
            backups.restore_temporal(self._rig.sandbox, backup)

    def empty_temporal(self):
        self._users.check_histories()
        with self._users.losing_temporal():
            backups.restore_temporal(self._rig.sandbox)
            self._last(1, 4)
            recovered = backups.muster(self._rig.sandbox, "recover")
            assert recovered.returncode == 0, recovered.stdout + recovered.stderr

    def restore_etcd(self):
        backup = backups.back_up_etcd(self._rig.sandbox)
        self._users.etcd_backed_up()
        with backups.outdating(self._rig):
            self._last(2, 5)
        with self._users.losing_etcd():
            backups.restore_etcd(self._rig.sandbox, backup, self._rig.watcher.etcd_restored)

    def _leader(self):
        return self._rig.lease_writes()[-1].replica

    def _replace(self, name, end):
        end(name)
        self._rig.start(name)

    def _pause(self, name, shortest):
        self._rig.pause(name)
        self._last(shortest, 13)  # A workflow task times out after 10 s.
        self._rig.resume(name)

    def _restart(self, component):
        self._rig.sandbox.stop_component(component, kill=True)
        self._rig.sandbox.start_component(component)

    def _spoil(self, fault):
        share = self._random.choice([0.2, 0.5, 1.0])

        def rule(call):
            return fault if not call.watches and self._dice.random() < share else None

        with self._rig.proxy.applying(rule):
            self._last(1, 3)

    def _last(self, shortest, longest):
        time.sleep(self._random.uniform(shortest, longest))
