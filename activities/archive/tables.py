"""The database's schema. Every change to it needs a migration. Times are Unix seconds."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

_LONGEST_WORD = 400


class Word(TypeDecorator[str]):
    """Users' text, as far as PostgreSQL can store and index it."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value[:_LONGEST_WORD].replace("\0", "?").encode(errors="replace").decode()


metadata = MetaData()

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("namespace", Word, nullable=False),
    # A namespace's name can pass to another tenant.
    Column("namespace_uid", Text, nullable=False),
    Column("name", Word, nullable=False),
    Column("uid", Word, nullable=False),
    # What a job from a script also goes by.
    Column("number", Text),
    Column("title", Word),
    Column("submitter", Word, nullable=False),
    Column("queue", Word, nullable=False),
    Column("phase", Text, nullable=False),
    Column("finished", Double, nullable=False),
    Column("deleted", Boolean, nullable=False),
    # From when the logs' retention counts. Null once they have been removed.
    Column("logs_since", Double),
    Index("jobs_by_time", "finished", "id", "namespace", "name"),
    *(
        Index(f"jobs_by_{column}", "namespace", column, "finished")
        for column in ("name", "number", "title")
    ),
    Index("jobs_by_logs", "logs_since"),
    *(
        Index(f"jobs_by_{column}", column, "finished", "id")
        for column in ("namespace", "namespace_uid", "submitter", "queue", "phase")
    ),
    # Without these, asking for someone's few failures would read all their runs.
    *(
        Index(f"jobs_by_{column}_and_phase", column, "phase", "finished", "id")
        for column in ("namespace", "namespace_uid", "submitter", "queue")
    ),
)

documents = Table(
    "documents",
    metadata,
    Column("job", Text, primary_key=True),
    # `status`, `spec` or `results/N`.
    Column("name", Text, primary_key=True),
    Column("packed", Text, nullable=False),
)

labels = Table(
    "labels",
    metadata,
    Column("job", Text, primary_key=True),
    Column("label", Word, primary_key=True),
    Column("finished", Double, nullable=False),
    Index("labels_by_time", "label", "finished", "job"),
)


def _pod_identity() -> list[Column[str] | Column[int]]:
    return [
        Column("name", Text, nullable=False),
        Column("attempt", Integer, nullable=False),
        Column("task", Word, nullable=False),
        Column("index", Integer, nullable=False),
        Column("rank", Integer),
        Column("containers", Text, nullable=False),
    ]


pods = Table(
    "pods",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("job", Text, nullable=False),
    *_pod_identity(),
    Column("node", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("exit_code", Integer),
    Column("started", Double, nullable=False),
    Column("charged_until", Double, nullable=False),
    Column("ended", Boolean, nullable=False),
    Index("pods_by_job", "job", "attempt", "task", "index"),
    Index("pods_by_time", "charged_until"),
)

ACCOUNT = ("namespace", "namespace_uid", "queue", "user", "group", "project")
AMOUNTS = ("jobs", "wait", "preemptions", "cpu", "memory", "gpu")
AMOUNTS_LOST = ("lost_cpu", "lost_memory", "lost_gpu")

# Sums by minute, by hour and by day, so that a report costs the same however many jobs ran.
usage = Table(
    "usage",
    metadata,
    Column("width", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    # A digest of the account's columns, which together could be too long for an index.
    Column("account", LargeBinary, primary_key=True),
    *(Column(name, Word, nullable=False) for name in ACCOUNT),
    *(Column(name, Double, nullable=False) for name in (*AMOUNTS, *AMOUNTS_LOST)),
)

# One row for each run of each container.
logs = Table(
    "logs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("job", Text, nullable=False, index=True),
    Column("uid", Text, nullable=False),
    *_pod_identity(),
    Column("container", Text, nullable=False),
    Column("restart", Integer, nullable=False),
    Column("first_time", Text, nullable=False),
    Column("end_time", Text, nullable=False),
    Column("end_offset", BigInteger, nullable=False),
    Column("chunks", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("complete", Boolean, nullable=False),
)

log_chunks = Table(
    "log_chunks",
    metadata,
    Column("log", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("path", Text, nullable=False),
    Column("end_time", Text, nullable=False),
    Column("end_offset", BigInteger, nullable=False),
    # Of the object, and of the log's own text in it.
    Column("length", Integer, nullable=False),
    Column("size", Integer, nullable=False),
    # At least this many are in no earlier chunk.
    Column("lines", Integer, nullable=False),
    Column("in_head", Boolean, nullable=False),
    Column("cut_before", BigInteger, nullable=False),
)

# The store's objects that hold pieces of files.
packs = Table(
    "packs",
    metadata,
    Column("path", Text, primary_key=True),
    Column("scope", Text, nullable=False, index=True),
    Column("namespace_uid", Text, nullable=False),
    Column("size", Integer, nullable=False),
    # Until then it may be on its way to the store, and has no pieces for that reason.
    Column("writing_until", Double, nullable=False),
    Index("packs_by_namespace", "namespace_uid", "size"),
)

pieces = Table(
    "pieces",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("pack", Text, nullable=False, index=True),
    Column("start", Integer, nullable=False),
    Column("size", Integer, nullable=False),
    Column("used", Double, nullable=False, index=True),
    # Whether it is the listing of an upload.
    Column("upload", Boolean, nullable=False),
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("job", Text, primary_key=True),
    Column("task", Text, primary_key=True),
    Column("index", Integer, primary_key=True),
    Column("namespace_uid", Text, nullable=False),
    Column("resumes", Word, index=True),
    # The UID and the attempt of the one pod that may write.
    Column("pod", Text, nullable=False),
    Column("writing", Integer, nullable=False),
    # Of the latest save. It is final if that pod's containers had ended.
    Column("listing", Text),
    Column("attempt", Integer),
    Column("saved", Double, nullable=False),
    Column("final", Boolean, nullable=False),
    Column("problem", Word, nullable=False),
)

heartbeat = Table("heartbeat", metadata, Column("time", Double, nullable=False))
