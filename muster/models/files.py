"""What the API says of a job's files, and where in a pod they are."""

import posixpath
from datetime import datetime

from pydantic import Field

from muster.values.base import Json, Model

WORKSPACE = "/muster/work"
UNSENT = "0" * 64
"""Stands for a job's `upload` while the job is checked, before the folder is sent."""
FETCHER, KEEPER, HOLDER = "muster-fetch", "muster-keep", "muster-hold"
"""The containers that Muster adds to a pod with files."""
ENDING = "muster.sh/ending"
"""On a pod whose last save is due: how and when its program ended."""
SAVE_AFTER_END, SAVE_AFTER_OUTAGE = 300, 7 * 24 * 3600
"""The seconds past a job's time limits that its last save has, and has if nothing else runs."""
SAVE_AFTER_GRACE = 30
"""The seconds that the last save has in a pod that is stopped, after its grace period."""
FILES_LOST = "artifacts: a last save was not finished"


class UploadLimits(Model):
    """What one upload may hold."""

    max_size: int


class FileSet(Model):
    """An upload, or what one pod has kept."""

    source: str = Field(description="Names it when its content is asked for.")
    listing: str = Field(description="The SHA-256 of its list of files.")
    folder: str = Field(default="", description="`TASK-INDEX/`, if the job has several pods.")
    task: str | None = None
    index: int | None = None
    attempt: int | None = None
    saved_at: datetime | None = None


class FileSets(Model):
    """A job's artifacts, with what may be missing from them."""

    items: list[FileSet]
    warnings: list[str] = Field(default_factory=list)


class PodFiles(Model):
    """What a pod starts with, in the order in which it is laid out."""

    items: list[FileSet]
    own: str = Field(description="The source that is this pod's to write.")
    follower: bool = Field(description="It is in a gang, and is not the first pod.")


class Downloaded(Model):
    """What a download put in its folder."""

    folder: str
    files: list[str]
    size: int
    warnings: list[str] = Field(default_factory=list)


def workspace_of(container: Json) -> str:
    """Where a container sees the job's files. A relative working directory is inside it."""
    directory = container.get("workingDir") or ""
    return posixpath.normpath(directory) if directory.startswith("/") else WORKSPACE


def files_lost(attempt: int, pod: str) -> str:
    """The warning in a job's status."""
    return (
        f"{FILES_LOST} in attempt {attempt}, first in pod {pod}, "
        "so files are missing or are as of an earlier save"
    )
