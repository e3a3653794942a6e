"""What the scheduler reports about jobs, queues and nodes. Amounts are Kubernetes quantities."""

from typing import Literal

from pydantic import Field

from muster.values.base import Model

Quantities = dict[str, str]


class NodeCause(Model):
    """Nodes that cannot take a job's pod for the same cause."""

    cause: str = Field(description="Worded to follow a node's name, such as `is cordoned`.")
    plural: str | None = Field(default=None, description="The same for several: `are cordoned`.")
    count: int
    nodes: list[str] = Field(description="The first few, by name.")

    @property
    def predicate(self) -> str:
        """The words that follow `1 node` or `2 nodes`."""
        return self.cause if self.count == 1 else self.plural or self.cause


class PoolReport(Model):
    """A queue's share, cap and use of one pool of nodes."""

    name: str
    nodes: int = Field(description="How many nodes its selector matches.")
    deserved: Quantities = Field(default_factory=dict)
    capability: Quantities = Field(default_factory=dict)
    allocated: Quantities = Field(default_factory=dict)


class UserReport(Model):
    """One submitter's jobs, caps and use in a queue."""

    name: str
    running_jobs: int = 0
    waiting_jobs: int = 0
    max_running_jobs: int | None = None
    capability: Quantities = Field(default_factory=dict)
    allocated: Quantities = Field(default_factory=dict)
    past_use: float | None = Field(
        default=None, description="Under fair share by user: their part of recent use, from 0 to 1."
    )


class QueueReport(Model):
    """A queue's settings and use. A parent's figures include its children's."""

    name: str
    namespace: str | None = Field(default=None, description="Set for a kube-queue Queue.")
    state: str = Field(description="`Open`, `Closed`, or `Missing` if only its jobs remain.")
    parent: str | None = None
    weight: int = 1
    priority: int = 0
    order: str = "priority"
    reclaimable: bool = True
    capability: Quantities = Field(default_factory=dict)
    guarantee: Quantities = Field(default_factory=dict)
    deserved: Quantities = Field(
        default_factory=dict, description="Its share now: as listed, or from weights and demand."
    )
    allocated: Quantities = Field(default_factory=dict)
    requested: Quantities = Field(
        default_factory=dict, description="What its running and waiting jobs could use."
    )
    share: float = Field(default=0.0, description="Its dominant use over its share; 1 is at it.")
    waiting_jobs: int = 0
    waiting_pods: int = 0
    running_jobs: int = 0
    running_pods: int = 0
    max_running_jobs: int | None = None
    pools: list[PoolReport] | None = None
    users: list[UserReport] | None = Field(
        default=None, description="Those with jobs, if the queue has a setting for each user."
    )
    warnings: list[str] | None = Field(default=None, description="Settings that were ignored.")


class NodeExclusion(Model):
    """A node that jobs keep off, because pods fail there."""

    node: str
    state: Literal["Suspect", "SetAside", "OnTrial"] = Field(
        description="Suspect: for some minutes, without proof. OnTrial: it takes pods again."
    )
    namespace: str | None = Field(default=None, description="If set, only for its jobs.")
    user: str | None = Field(default=None, description="If set, only for this submitter's jobs.")
    jobs: list[str] | None = Field(default=None, description="If set, only for these.")
    reason: str
    until: float | None = Field(default=None, description="When its trial begins, in Unix time.")


class NodeReport(Model):
    """A node, what it has, and what is allocated on it."""

    name: str
    ready: bool
    cordoned: bool
    labels: dict[str, str] = Field(default_factory=dict)
    taints: list[str] = Field(default_factory=list, description="As `key=value:Effect`.")
    allocatable: Quantities = Field(default_factory=dict)
    allocated: Quantities = Field(
        default_factory=dict, description="By every scheduler's pods, and by unbound grants."
    )
    jobs: list[str] = Field(default_factory=list, description="Muster's, as `namespace/name`.")
    exclusions: list[NodeExclusion] | None = None
