"""An admitted job, and what may be seen of its pods."""

from activities.payloads import PodObservation, Seen
from muster.manifests import read_job
from scheduler.protocol import Fate
from tests.support.batch import job
from workflows.batch_job.pod_events import PodEventHandler
from workflows.batch_job.round_pods import RoundPods
from workflows.batch_job.state import Round, Tally

RUNNING = PodObservation(fate=Fate.RUNNING, node="n1", ready=True)
DONE = PodObservation(fate=Fate.SUCCEEDED, alive=False, exit_codes={"main": 0})
EVICTED = PodObservation(fate=Fate.EVICTED, problem="it was deleted")
GONE = PodObservation(fate=Fate.EVICTED, alive=False)


def failed(code=1):
    return PodObservation(fate=Fate.FAILED, alive=False, exit_codes={"main": code})


class Admitted:
    """A job named `j` with all its slots, and its first pods launched."""

    def __init__(self, *tasks, **fields):
        self.job, _ = read_job(job("j", *tasks, **fields), suffix="")
        self.tally, self.now = Tally(), 0.0
        slots = {role.name: set(range(role.replicas)) for role in self.job.tasks}
        self.gang = RoundPods(self.job, Round(slots=slots), self.tally, epilogue=False)
        self.first = self.gang.launch(1, self.now)

    @classmethod
    def of(cls, manifest):
        fields = read_job(manifest, suffix="")[0].to_json()
        del fields["name"]
        return cls(*fields.pop("tasks"), **fields)

    def see(self, changes=None, **seen):
        changes = {f"j-{name}": observation for name, observation in (changes or {}).items()}
        outcome = self.outcome = PodEventHandler(self.gang, self.tally, self.now).to_pods(
            Seen(changes=changes, **seen)
        )
        return outcome and (outcome.phase, outcome.reason)

    def launch(self, after=0):
        self.now += after
        return [one.unique_name("j")[2:] for one in self.gang.launch(1, self.now)]
