"""Entries, pods and logs for the archive, without a cluster."""

from datetime import UTC, datetime

from activities.archive.history import ArchiveEntry
from activities.archive.identity import ContainerRun, PodIdentity
from activities.archive.log_writer import LogBuffer
from activities.archive.usage import PodUse, UsageAccount
from muster.models.history import ListedJob

MIDNIGHT = datetime(2026, 3, 1, tzinfo=UTC).timestamp()


def account(namespace="team", queue="default", user="ada", group="", project=""):
    return UsageAccount(namespace, f"uid-{namespace}", queue, user, group, project)


def entry(run, second=0, name=None, phase="Succeeded", labels=None, deleted=False, **owner):
    paying = account(**owner)
    status = ListedJob(
        name=name or run,
        namespace=paying.namespace,
        uid=run,
        phase=phase,
        finished_at=datetime.fromtimestamp(MIDNIGHT + second, UTC),
    )
    return ArchiveEntry(id=run, status=status, account=paying, labels=labels or {}, deleted=deleted)


def identity(name):
    return PodIdentity(f"uid-{name}", name, 1, "main", 0, 0, "main")


def use(name, start, until, state="Running", cpu=1.0, memory=0.0, gpu=0.0):
    holds = {"cpu": cpu, "memory": memory, "gpu": gpu}
    times = MIDNIGHT + start, MIDNIGHT + until
    return PodUse(identity(name), "node-0", state, None, *times, state != "Running", holds)


def buffer(name, cap=2**30, job="job"):
    return LogBuffer(job, identity(name), ContainerRun(name, f"uid-{name}", "main", 0), cap)


def stamped(lines):
    """As a kubelet sends them, from pairs of a microsecond and a text."""
    return b"".join(b"2026-03-01T00:00:00.%06d000Z %b" % line for line in lines)
