"""The chaos run's users. They submit and act, and note how each job ends wherever that is kept."""

import json
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

from temporalio.client import WorkflowExecutionStatus as Closed
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from muster import Client, Phase
from scheduler.compression import unpack
from tests.reliability.stories import check_histories
from tests.support.waiting import wait_for

FINAL = ("Succeeded", "Failed", "Cancelled")


class Users:
    def __init__(self, rig, batch, stories, chance):
        self._rig, self._batch, self._chance = rig, batch, chance
        self.stories = {story.name: story for story in stories}
        self._acts = {story.name: list(story.acts) for story in stories}
        self._waiting, self._due, self._started = list(stories), [], set()
        self._turn = threading.RLock()
        self._records = {}
        """The status and owner of each job's PodGroup, at the last look."""
        self._record_uids = {}
        self._endings = defaultdict(dict)
        """Each final status that was ever seen of a job, by its UID."""
        self._uids = defaultdict(set)
        self._reset_runs = defaultdict(set)
        self._in_backup, self._copies_allowed = set(), defaultdict(lambda: 1)
        self._checked_runs = set()
        self.histories = 0

    @property
    def idle(self):
        return not (self._waiting or self._due)

    def step(self, allowed):
        """Starts a job if fewer than `allowed` have been, and acts on each a few seconds later."""
        with self._turn, suppress(RPCError):
            # A job that depends on another is submitted with it.
            while self._waiting and (len(self._started) < allowed or _depends(self._waiting[0])):
                self._waiting[0].start(self._batch)
                story, allowed = self._waiting.pop(0), 0
                self._follow(story)
            while self._due and self._due[0][0] < time.monotonic():
                self._due[0][1].act(self._batch)
                del self._due[0]

    @contextmanager
    def paused(self):
        with self._turn:
            self.look()
            yield

    def unfinished(self, chance):
        names = sorted(name for name in self._records if self._phase(name) not in FINAL)
        chance.shuffle(names)
        names.sort(key=lambda name: self._phase(name) in ("Queued", "Held"))
        return [self.stories[name] for name in names if self._state(name) is Closed.RUNNING]

    def was_reset(self, story, run_id):
        """A reset drops a cancel request that the workflow had not yet stored."""
        self._reset_runs[story.name].add(run_id)
        self._repeat_act(story.name)

    @contextmanager
    def losing_temporal(self):
        """Only what has reached its record can outlive Temporal's data."""
        with self._turn:
            wait_for(lambda: not self.look(), what="each job to have a record", explain=self._logs)
            unstored = [name for name in self._started if not self._act_is_stored(name)]
            yield
            wait_for(self._all_have_owners, explain=self._logs)
            for name in unstored:
                self._repeat_act(name)

    def etcd_backed_up(self):
        self._in_backup = set(self._record_uids.values())

    @contextmanager
    def losing_etcd(self):
        with self.paused():
            yield
            # By UID: the backup may hold an ended job whose name a reset has run again since.
            for name in self._started:
                if self._record_uids.get(name) not in self._in_backup:
                    self._copies_allowed[name] += 1

    def look(self):
        """Returns the jobs that have neither a record nor an ending yet."""
        with self._turn:
            groups = self._rig.kube.list("PodGroup", self._batch.namespace)
            self._records, self._record_uids = {}, {}
            for metadata in (group["metadata"] for group in groups):
                name, annotations = metadata["name"], metadata["annotations"]
                status = json.loads(unpack(annotations["muster.sh/status"]))
                self._records[name] = status, json.loads(annotations["muster.sh/owner"])
                self._record_uids[name] = metadata["uid"]
                self._uids[name].add(metadata["uid"])
                if status["phase"] in FINAL:
                    self._endings[name][metadata["uid"]] = status
            for name in self._started - self._records.keys() - self._endings.keys():
                self._ask_workflow(name)
            return self._started - self._records.keys() - self._endings.keys()

    def still_open(self):
        """The jobs that have not ended in both stores."""
        unknown = self.look()
        unfinished = {name for name in self._records if self._phase(name) not in FINAL}
        for name in unfinished:
            self._give_up_if_orphaned(name)
        return unknown | unfinished or self._batch.temporal.open_workflows(self._batch.namespace)

    def describe(self, names):
        return "\n".join(f"{name}: {self._records.get(name)}" for name in sorted(names)[:5])

    def check_histories(self):
        temporal = self._batch.temporal
        closed = temporal.workflows(self._batch.namespace, "ExecutionStatus != 'Running'")
        runs = [run for run in closed if (run.run_id, run.close_time) not in self._checked_runs]
        self._checked_runs.update((run.run_id, run.close_time) for run in runs)
        handles = (temporal.client.get_workflow_handle(r.id, run_id=r.run_id) for r in runs)
        check_histories(self._batch, [temporal.run(each.fetch_history()) for each in handles])
        self.histories += len(runs)

    def check_endings(self):
        for name, story in self.stories.items():
            if self._reset_runs[name] and len(self._uids[name]) > self._copies_allowed[name]:
                # A rerun may replace an ended record between two looks.
                self._endings[name] |= self._archived_endings(name)
            endings = self._endings[name].values()
            assert endings, f"job {name} was lost"
            for status in endings:
                story.check_status(status, self._rig.watcher)
            # A reset that comes just too late runs the job again, as any reset of an ended job.
            resets = self._reset_runs[name]
            reruns = sum(status.get("runId") not in resets for status in endings) if resets else 0
            allowed = self._copies_allowed[name] + reruns
            assert len(self._uids[name]) <= allowed, f"job {name} was doubled"

    def _archived_endings(self, name):
        replica = self._rig.replicas["replica-a"]
        with Client(replica.url, replica.token, namespace=self._batch.namespace) as client:
            runs = client.history(search=name, phases=[Phase.SUCCEEDED, Phase.FAILED])
        return {run.uid: run.to_json() for run in runs if run.name == name}

    def _follow(self, story):
        self._started.add(story.name)
        client, workflow_id = self._batch.temporal.client, f"{self._batch.namespace}/{story.name}"
        self._batch.handles[story.name] = client.get_workflow_handle(workflow_id)
        if story.acts:
            self._schedule(story, self._chance.uniform(0, 8))

    def _schedule(self, story, seconds):
        self._due.append((time.monotonic() + seconds, story))
        self._due.sort(key=lambda entry: entry[0])

    def _act_is_stored(self, name):
        if self._acts[name] == ["release"]:
            return name not in self._records or self._phase(name) != "Held"
        return name in self._records and self._phase(name) in FINAL

    def _repeat_act(self, name):
        story = self.stories[name]
        if not story.acts and self._acts[name] not in ([], ["requeue"]):
            story.acts = list(self._acts[name])
            self._schedule(story, 0)

    def _give_up_if_orphaned(self, name):
        """It waits for a job that began and ended after etcd's backup, and so has no record."""
        story = self.stories[name]
        awaited = story.job.get("dependsOn", "").removeprefix("ended(").removesuffix(")")
        gone = awaited not in self._records and self._copies_allowed[awaited] > 1
        missed = "has not been submitted" in self._records[name][0].get("message", "")
        if gone and missed and self._state(awaited) is not Closed.RUNNING:
            story.closes = Closed.CANCELED
            self._batch.call(name, "cancel")

    def _phase(self, name):
        return self._records[name][0]["phase"]

    def _state(self, name):
        try:
            return self._batch.call(name, "describe").status
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            return None

    def _ask_workflow(self, name):
        state = self._state(name)
        if state in (Closed.TERMINATED, Closed.CANCELED):
            self._endings[name][""] = {"phase": "Cancelled", "workflow": state.name}
        elif state in (Closed.COMPLETED, Closed.FAILED):
            try:
                self._endings[name][""] = self._batch.result(name)
            except WorkflowFailureError as error:
                self._endings[name][""] = error.cause.details[0]

    def _all_have_owners(self):
        self.look()
        for name, (status, owner) in self._records.items():
            if status["phase"] not in FINAL and status.get("reason") != "Abandoned":
                assert self._state(name), f"job {name} has no workflow"
                run = self._batch.call(name, "describe")
                assert run.raw_info.first_run_id == owner["firstRunId"], f"{name} is not taken up"
        return True

    def _logs(self):
        return self._rig.log_tail()


def _depends(story):
    return "dependsOn" in story.job
