"""Where a job came from: who submitted it, and which requests it answers."""

import hashlib

from pydantic import Field

from muster.values.base import Model

_RESERVED = ("temporal:", "nexus:", "namespace:", "user:")
_MOST_RECEIPTS = 64


def user_submitter(username: str) -> str:
    """A Kubernetes user's own name, unless it looks like one that Muster gives."""
    return f"user:{username}" if username.startswith(_RESERVED) else username


def temporal_submitter(temporal_namespace: str) -> str:
    """For a start through Temporal, which proves no more than the namespace that it came from."""
    return f"temporal:{temporal_namespace}"


def nexus_submitter(endpoint: str) -> str:
    """For whoever Temporal lets call a Nexus endpoint."""
    return f"nexus:{endpoint}"


def namespace_submitter(namespace: str) -> str:
    """For objects made in Kubernetes, which does not record who made them."""
    return f"namespace:{namespace}"


def digest(*parts: str) -> str:
    """A short id for these parts together."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


class CallingActivity(Model):
    """An activity or Nexus operation of someone else's workflow, for which the job runs."""

    workflow_id: str
    run_id: str
    activity_id: str = ""
    waits: bool
    nexus_namespace: str | None = None
    """For a Nexus operation: its workflow's Temporal namespace."""


class Receipt(Model):
    """A request that a job of this name has answered, so that repeating it starts nothing."""

    id: str
    spec_hash: str
    caller: CallingActivity | None = None


class Receipts(Model):
    """The latest requests for a name, through all its runs, the oldest first."""

    items: list[Receipt] = Field(default_factory=list)

    def find(self, request_id: str) -> Receipt | None:
        return next((receipt for receipt in self.items if receipt.id == request_id), None)

    def adding(self, receipt: Receipt) -> "Receipts":
        return Receipts(items=[*self.items, receipt][-_MOST_RECEIPTS:])

    def for_next_run(self) -> "Receipts":
        """Those who called for one run have no say in the next."""
        return Receipts(items=[each.model_copy(update={"caller": None}) for each in self.items])


class Origin(Model):
    """What Muster's own ways in know about a submission, and a job's spec cannot say."""

    submitter: str
    request_id: str
    caller: CallingActivity | None = None
    least_ttl: int = 0
    """The record is kept at least this long after the end, for whoever has to read it."""

    def receipt(self, spec_hash: str) -> Receipt:
        return Receipt(id=self.request_id, spec_hash=spec_hash, caller=self.caller)
