"""Shows the judge of nodes how pods end, and stores and announces what it decides."""

import asyncio
import heapq
import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

from cachetools import LRUCache

from activities.context import Context
from activities.pods.observations import observe
from orchestrator.settings import Settings
from scheduler.compression import pack
from scheduler.concurrency import run_together
from scheduler.core.policy.exclusions import NodeExclusions
from scheduler.health.evidence import STEADY_SECONDS, Fared, NodeRun
from scheduler.health.judge import JudgeState, NodeJudge, NodeNotice
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.live.events import event_fields
from scheduler.live.view import Observer
from scheduler.protocol import Fate
from scheduler.records.pods import JobPod, read_suffix

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_TIDY_SECONDS = 2.0
_SCAN_SECONDS = 60.0
_SAVE_SECONDS = 5.0
"""Between writes that only add evidence."""
_JOBS_PER_SECOND = 2000
"""New exclusions make the core go over every job, so under a backlog they come less often."""
_REMEMBERED = 20_000
_RECALLED_JOBS, _RECALLED_PODS = 200, 8


class NodeDoctor(Observer):
    """The leader's loop that finds bad nodes."""

    def __init__(self, context: Context, settings: Settings) -> None:
        self._kube, self._view, self._election = context.kube, context.view, context.election
        self._store = context.node_health
        self._share, self._period = settings.max_set_aside, settings.set_aside_for
        self._judge: NodeJudge | None = None
        self._early: list[tuple[NodeRun, bool]] = []
        self._failed_rounds = LRUCache[tuple[str, int], None](_REMEMBERED)
        self._answered = LRUCache[str, None](_REMEMBERED)
        self._notices: list[tuple[NodeNotice, int]] = []
        self._stirred, self._decided = asyncio.Event(), asyncio.Event()
        self._limit = 0

    async def run(self) -> None:
        await self._store.refresh()
        state = self._store.state() if self._share else JudgeState()
        judge = self._judge = self._judge or NodeJudge(state, self._period, self._successes(state))
        while self._early:
            judge.observe(*self._early.pop(0))
        self._store.lead(True)
        try:
            await run_together([self._keep_deciding(judge), self._keep_saving(judge)])
        finally:
            self._store.lead(False)

    def pod_replaced(self, old: JobPod | None, new: JobPod | None) -> None:
        if not (new and not new.alive and (old is None or old.alive or old.uid != new.uid)):
            return
        if new.fate is Fate.SUCCEEDED:
            self._observe(new, Fared.SUCCEEDED, repeated=_age(new) > STEADY_SECONDS + _SCAN_SECONDS)
        elif _may_be_the_nodes_fault(new):
            self._observe(new, Fared.FAILED)

    def _observe(self, pod: JobPod, fared: Fared, repeated: bool = False) -> None:
        if not (run := self._run_of(pod, fared)):
            return
        if run.gang and not run.good:
            if (run.uid, pod.round) in self._failed_rounds:
                return  # A member's crash brings its peers down, wherever they are.
            self._failed_rounds[run.uid, pod.round] = None
        if self._judge:
            self._judge.observe(run, repeated)
        else:
            self._early.append((run, repeated))
        if not run.good or self._view.exclusions.items:
            self._stirred.set()

    def _run_of(self, pod: JobPod, fared: Fared) -> NodeRun | None:
        record, labels = self._view.jobs.get(pod.job), pod.raw["metadata"].get("labels") or {}
        if not (self._share and record and pod.place and record.owns(pod)) or pod.adopted:
            return None
        gang, ended = not record.in_turn, record.status.finished_at
        return NodeRun(
            node=pod.place.node,
            namespace=record.namespace,
            user=record.submitter,
            job=record.key,
            uid=record.uid[:13],
            unit=f"{labels.get('muster.sh/task')}/{labels.get('muster.sh/index')}",
            fared=fared,
            time=ended.timestamp() if ended and not self._judge else time.time(),
            lasted=round(_age(pod)),
            gang=gang,
            retry=(gang and record.status.attempts > 1) or read_suffix(pod.unique_name)[1] > 1,
        )

    def _successes(self, state: JudgeState) -> Iterator[NodeRun]:
        """Those that pods still show, of the jobs that have failed and of the newest others."""
        if not state.runs:
            return
        newest = heapq.nlargest(_RECALLED_JOBS, self._view.jobs.values(), lambda each: each.version)
        for job in {run.job for run in state.runs if not run.good} | {each.key for each in newest}:
            pods = (pod for pod in self._view.pods_of(job).values() if pod.fate is Fate.SUCCEEDED)
            runs = (self._run_of(pod, Fared.SUCCEEDED) for pod in islice(pods, _RECALLED_PODS))
            yield from filter(None, runs)

    async def _keep_deciding(self, judge: NodeJudge) -> None:
        tidied, scanned, tidy_seconds = 0.0, time.time(), _TIDY_SECONDS
        while True:
            self._stirred.clear()
            now, began = time.time(), time.thread_time()
            if now >= scanned + _SCAN_SECONDS:
                self._note_steady_pods(now - scanned)
                scanned = now
            if tidying := now >= tidied + tidy_seconds:
                nodes = self._view.objects[kinds.NODE]
                judge.tidy(now, {key[1:] for key in nodes})
                tidied, self._limit = now, math.floor(self._share * len(nodes) + 1e-9)
            changed = self._decide(judge)
            spent = time.thread_time() - began
            if tidying:
                tidy_seconds = max(_TIDY_SECONDS, 100 * spent)
            await asyncio.sleep(10 * spent + changed * len(self._view.jobs) / _JOBS_PER_SECOND)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), _TICK_SECONDS)

    def _decide(self, judge: NodeJudge) -> bool:
        """Returns whether the exclusions have changed."""
        for request, node in self._store.requests().nodes.items():
            if request not in self._answered:
                self._answered[request] = None
                judge.put_back(node)
                self._decided.set()
        self._notices += [(each, time.time_ns()) for each in judge.decide(time.time(), self._limit)]
        items = judge.exclusions()
        exclusions = NodeExclusions(items=items, limit=self._limit if items else 0)
        if changed := exclusions != self._view.exclusions:
            self._view.set_exclusions(exclusions)
            self._decided.set()
        return changed

    def _note_steady_pods(self, interval: float) -> None:
        """When a pod's age passes ten minutes, twenty, forty and so on."""
        for job in self._view.jobs_with_live_pods():
            for pod in self._view.live_pods_of(job).values():
                if pod.fate is Fate.RUNNING and not pod.restarts:
                    now, before = (
                        int(max(_age(pod) - ago, 0) / STEADY_SECONDS) for ago in (0, interval)
                    )
                    if now.bit_length() > before.bit_length():
                        self._observe(pod, Fared.STEADY, repeated=before > 0)

    async def _keep_saving(self, judge: NodeJudge) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._decided.wait(), _SAVE_SECONDS)
            self._election.require()
            self._decide(judge)
            self._decided.clear()
            # An Event tells only of what the next leader will know too.
            notices, state, exclusions = len(self._notices), judge.state, self._view.exclusions
            data = (self._store.stored or {}).get("data") or {}
            stored = [data.get(key, "{}") for key in ("state", "exclusions", "putBack")]
            try:
                if stored != [pack(state), pack(exclusions), "{}"]:
                    await self._store.save(state, exclusions)
                for _ in range(notices):
                    await self._announce(*self._notices[0])
                    del self._notices[0]
            except ApiError as error:
                if error.code != 409:
                    log.warning("cannot store what is known of bad nodes: %s", error)
                self._decided.set()
            await asyncio.sleep(_TICK_SECONDS)

    async def _announce(self, notice: NodeNotice, instant: int) -> None:
        log.warning("node %s: %s", notice.node, notice.message)
        at, warning = datetime.fromtimestamp(instant / 1e9, UTC), notice.reason == "NodeSetAside"
        event = {
            # Kubernetes keeps Events of nodes there, and kubectl finds them by this UID.
            "metadata": {"name": f"{notice.node[:230]}.{instant:x}", "namespace": "default"},
            "involvedObject": {"kind": "Node", "name": notice.node, "uid": notice.node},
            **event_fields(notice.reason, notice.message, at, warning=warning),
        }
        try:
            await self._kube.create(kinds.EVENT, event)
        except ApiError as error:
            if error.transient:
                raise
            log.debug("cannot record an event of node %s: %s", notice.node, error)


def _may_be_the_nodes_fault(pod: JobPod) -> bool:
    if pod.fate is Fate.REJECTED:
        return pod.problem.startswith("UnexpectedAdmissionError")  # As when a device is broken.
    elsewhere = ("OOMKilled", "Evicted", "ArtifactsNotSaved")
    return pod.fate is Fate.FAILED and observe(pod).problem not in elsewhere


def _age(pod: JobPod) -> float:
    began = (pod.raw.get("status") or {}).get("startTime")
    return max(time.time() - datetime.fromisoformat(began).timestamp(), 0.0) if began else 0.0
