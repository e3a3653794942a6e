"""Where a job's files go in its pods, and the paths that cannot be had."""

import posixpath
from pathlib import PurePosixPath

from muster.manifests.parsing.problems import FieldError
from muster.models.files import WORKSPACE, workspace_of
from muster.models.job import Job
from muster.values.base import Json


def check_files(job: Job) -> None:
    for task in job.tasks if job.has_files else ():
        for container in task.template.get("spec", {}).get("containers", ())[:1]:
            mounts, _ = file_layout(job, container)
            taken = [each.get("mountPath", "") for each in container.get("volumeMounts", ())]
            taken += [volume.mount_path for volume in job.volumes or ()]
            for path in mounts:
                _check_free(path, taken)


def file_layout(job: Job, container: Json) -> tuple[dict[str, str], list[str]]:
    """Which folder of the pod's workspace is mounted at which path, and what is kept of it.

    A job that only writes files keeps its working directory, which may hold its program.
    """
    home = workspace_of(container)
    relative = any(not path.startswith("/") for path in job.artifacts or ())
    mounts = {home: ""} if job.upload or job.files_from or (relative and home == WORKSPACE) else {}
    kept = []
    for position, written in enumerate(job.artifacts or ()):
        path, field = PurePosixPath(home, written), f"artifacts[{position}]"
        if not written or ".." in path.parts or "\0" in written or written.startswith(("~", "//")):
            raise FieldError(field, f"{written!r} is not a path such as out, *.pt or /app/out")
        if any("**" in part and part != "**" for part in path.parts):
            raise FieldError(field, "** stands alone between slashes, as in logs/**/*.csv")
        name = str(path.relative_to(home if path.is_relative_to(home) else "/"))
        if not (mounts.get(home) == "" and path.is_relative_to(home)):
            if name == "." or {*"*?["} & {*name} or (path.suffix and not written.endswith("/")):
                raise FieldError(
                    field,
                    f"{path} is in the image, where only a new folder can be kept: "
                    "name a folder (end it with / if it has a dot), or use --upload",
                )
            mounts[str(path)] = name
        kept.append(name)
    return mounts, kept


def _check_free(path: str, taken: list[str]) -> None:
    if posixpath.normpath(path) in ("/", "/muster", "/tmp", "/usr", "/bin", "/lib", "/etc", "/dev"):
        raise FieldError("artifacts", f"the job's files would hide {path}; use a folder inside it")
    for other in taken:
        if other and PurePosixPath(path).is_relative_to(other):
            raise FieldError(
                "artifacts", f"the job's files at {path} would hide those of the volume at {other}"
            )
