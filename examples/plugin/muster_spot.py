"""One plugin of each kind, for a cluster with cheap spot nodes that can vanish."""

from scheduler.plugins import (
    Candidates,
    Cycle,
    Entry,
    Node,
    NodeFilter,
    NodeScore,
    Order,
    Pod,
    Turn,
)

SPOT = "example.com/spot"


def is_spot(node: Node) -> bool:
    return node.labels.get(SPOT) == "true"


class OnlyIfTolerant(NodeFilter):
    """Spot nodes take only pods that are labelled for them."""

    labels = (SPOT,)

    def objection(self, pod: Pod, node: Node) -> str | None:
        return "is a spot node" if is_spot(node) and pod.label(SPOT) != "true" else None


class SpotFirst(NodeScore):
    """Pods that may use spot nodes go there before they fill the others."""

    weight = 1.5

    def score(self, candidates: Candidates) -> list[bool]:
        return [is_spot(node) for node in candidates.nodes]


class SmallestFirst(Order):
    """Within a priority, the gang with the fewest pods goes first."""

    def rank(self, job: Entry, now: float) -> float:
        return job.minimum


class Express:
    """Starts a job of up to a minute wherever it fits, even if that delays a reserved start."""

    def attempt(self, cycle: Cycle, turn: Turn) -> bool:
        job = turn.job
        if job.limit > 60 or job.want is None or (request := cycle.request(job)) is None:
            return False
        if places := cycle.find(job, request, cycle.present):
            cycle.grant(job, job.want.members(places))
        return bool(places)
