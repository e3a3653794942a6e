"""Shows a job in Temporal UI: its search attributes, and its status as "Current Details"."""

import re

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from activities.payloads import Ticket
from muster.models.status import JobStatus, Phase

PHASE = SearchAttributeKey.for_keyword("MusterPhase")
QUEUE = SearchAttributeKey.for_keyword("MusterQueue")
NAMESPACE = SearchAttributeKey.for_keyword("MusterNamespace")
JOB = SearchAttributeKey.for_keyword("MusterJob")
SEARCH_ATTRIBUTES = (PHASE, QUEUE, NAMESPACE, JOB)

# Temporal UI's renderer shows the backslash before any other character.
_MARKUP = re.compile(r"[\\`*_{}\[\]()#+\-.!:|&<>~^$]")
_CHANGES_SHOWN = 12


def show(status: JobStatus, ticket: Ticket | None) -> None:
    """Call it only before a wait, so that passing phases add no events to the history."""
    workflow.set_current_details(details(status))
    if not (ticket and ticket.search_attributes):
        return
    values = (status.phase.value, status.queue, status.namespace, status.name)
    current = workflow.info().typed_search_attributes
    updates = [
        key.value_set(value)
        for key, value in zip(SEARCH_ATTRIBUTES, values, strict=True)
        if value and current.get(key) != value
    ]
    if updates:
        workflow.upsert_search_attributes(updates)


def details(status: JobStatus) -> str:
    pods = status.pods
    counts = {"running": pods.running, "succeeded": pods.succeeded, "failed": pods.failed}
    states = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
    lines = [
        f"{_title(status.phase, status.reason)}: {_plain(status.message)}",
        "",
        f"Queue {_plain(status.queue)}, priority {status.priority or 0}. "
        * bool(status.queue)
        + f"Pods: {pods.total}{f' ({states})' if states else ''}. Attempts: {status.attempts}, "
        f"preemptions: {status.preemptions}, retries: {status.retries}.",
        "",
    ]
    told = ""
    for change in status.timeline[-_CHANGES_SHOWN:]:
        line = f"- {change.time:%b %d %H:%M:%S} UTC {_title(change.phase, change.reason)}"
        news = change.reason != change.phase and change.message != told
        lines.append(f"{line}: {_plain(change.message[:200])}" if news else line)
        told = change.message
    return "\n".join(lines)


def _title(phase: Phase, reason: str) -> str:
    return f"**{phase}**" if reason == phase else f"**{phase}** ({_plain(reason)})"


def _plain(text: str | None) -> str:
    """Messages quote users' text."""
    return _MARKUP.sub(r"\\\g<0>", " ".join((text or "").split()))
