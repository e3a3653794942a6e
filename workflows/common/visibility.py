"""A job's status as Markdown, for the "Current Details" of Temporal UI."""

import re

from muster.models.status import JobStatus, Phase

# Temporal UI's renderer shows the backslash before any other character.
_MARKUP = re.compile(r"[\\`*_{}\[\]()#+\-.!:|&<>~^$]")
_CHANGES_SHOWN = 12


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
