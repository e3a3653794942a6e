"""The nodes that jobs keep off because pods fail there. `scheduler.health` decides which."""

from collections.abc import Callable

from pydantic import Field

from muster.models.reports import NodeExclusion
from muster.values.base import Json, Model
from scheduler.core.placement import NodeRestrictions, NodeSet

KIND = "NodeExclusions"


class NodeExclusions(Model):
    """All of them, the strongest first."""

    items: list[NodeExclusion] = Field(default_factory=list)
    limit: int = 0
    """The most nodes that any one job is kept off."""

    def as_object(self) -> Json:
        """For `Scheduler.apply`. Kubernetes has no such kind."""
        metadata = {"name": "all"}
        return {"apiVersion": "muster.sh/v1", "kind": KIND, "metadata": metadata, **self.to_json()}

    def of(self, job: str, user: str) -> list[NodeExclusion]:
        """The strongest for each node that concerns the job."""
        namespace, by_node = job.partition("/")[0], dict[str, NodeExclusion]()
        for each in sorted(self.items, key=lambda each: each.state == "OnTrial"):
            tenant = each.namespace in (None, namespace) and each.user in (None, user)
            if tenant and (each.jobs is None or job in each.jobs):
                by_node.setdefault(each.node, each)
        return list(by_node.values())

    def proved_bad(self, job: str, user: str) -> list[str]:
        """The nodes on which a failure is not the job's fault."""
        proved = NodeExclusions(items=[each for each in self.items if each.state != "Suspect"])
        return [each.node for each in proved.of(job, user)]

    def restrict(
        self,
        job: str,
        user: str,
        usual: NodeRestrictions,
        could_run: Callable[[NodeRestrictions], bool],
    ) -> NodeRestrictions:
        """A node that is only suspected never keeps a job from running at all."""
        found = [each for each in self.of(job, user) if each.state != "OnTrial"]
        if not found:
            return usual
        barred, spare = found[: self.limit], found[self.limit :]
        if any(each.state == "Suspect" for each in barred) and not could_run(_off(usual, barred)):
            barred = [each for each in barred if each.state == "SetAside"]
            spare = found[len(barred) :]
        avoided = (NodeSet("failing nodes", frozenset(each.node for each in spare)),)
        return _off(usual, barred)._replace(avoided=usual.avoided + avoided * bool(spare))


def _off(usual: NodeRestrictions, barred: list[NodeExclusion]) -> NodeRestrictions:
    nodes: dict[str, set[str]] = {}
    for each in barred:
        verb = "set aside" if each.state == "SetAside" else "left alone for now"
        nodes.setdefault(f"{verb}, as {each.reason}", set()).add(each.node)
    return usual._replace(barred=tuple(NodeSet(t, frozenset(names)) for t, names in nodes.items()))
