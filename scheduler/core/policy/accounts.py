"""The accounts, beside its queue's own, that a queue's settings charge a job to."""

from enum import Enum, auto
from typing import NamedTuple

from scheduler.core.placement import NodeSet
from scheduler.core.policy.queues import Queue


class GroupAccount(NamedTuple):
    """The account of one fair-share group in one queue: a group, namespace, user or child queue."""

    queue: str
    group: str


class AccountKind(Enum):
    """What part of a queue's use an account counts."""

    USER = auto()
    POOL = auto()
    PROTECTED = auto()
    """The jobs that cannot always be evicted."""
    JOB_COUNT = auto()


class Account(NamedTuple):
    """A part of the use of a queue and its children."""

    kind: AccountKind
    queue: str
    name: str = ""
    """The submitter or the pool."""


class JobAccounts(NamedTuple):
    """The accounts of one job. There are none where no setting needs them."""

    whole: tuple[Account | GroupAccount, ...] = ()
    """Charged with all that the job keeps from others."""
    pools: tuple[tuple[Account, NodeSet], ...] = ()
    """Charged with what it keeps on these nodes."""
    counts: tuple[Account, ...] = ()
    """Charged with one job."""


def accounts_of(
    queue: Queue, group: GroupAccount | None, submitter: str, *, protected: bool
) -> JobAccounts:
    whole: list[Account | GroupAccount] = [group] if group else []
    pools: list[tuple[Account, NodeSet]] = []
    counts = []
    for each in queue.lineage:
        spec = each.spec
        if each.parent and each.parent.spec.fair_share == "queue":
            whole.append(GroupAccount(each.parent.key, each.key))
        if spec.counts_users:
            whole.append(Account(AccountKind.USER, each.key, submitter))
            counts.append(Account(AccountKind.JOB_COUNT, each.key, submitter))
        if spec.max_running_jobs is not None:
            counts.append(Account(AccountKind.JOB_COUNT, each.key))
        if protected and spec.only_preemptable_borrows:
            whole.append(Account(AccountKind.PROTECTED, each.key))
            pools += [
                (Account(AccountKind.PROTECTED, each.key, p.name), p.nodes) for p in spec.pools
            ]
        pools += [(Account(AccountKind.POOL, each.key, p.name), p.nodes) for p in spec.pools]
    return JobAccounts(tuple(whole), tuple(pools), tuple(counts))
