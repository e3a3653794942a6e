"""Puts a pod's command under `supervisor.sh`, which relays signals and keeps output files."""

import math
import re
from functools import cache
from importlib.resources import files

from activities.rendering.draft import PodDraft
from muster.manifests.checks.plugins import script_options
from muster.models.controls import SIGNALS, OutputFiles
from muster.models.job import Job
from muster.values.scalars import literal


def supervise(pod: PodDraft, run_limit_at: float | None) -> None:
    """`run_limit_at` is when the pod's run limit ends, if its clock has started."""
    job, container = pod.job, pod.spec["containers"][0]
    if not container.get("command"):
        return
    script = script_options(job)
    outputs = job.output_files or OutputFiles()
    paths = [script.get("directory"), outputs.stdout, outputs.stderr or outputs.stdout]
    warning = _warning(pod, run_limit_at)
    if script.get("slots") and pod.task.name != job.tasks[0].name:
        # Its tasks' output and signals pass through the launcher on the first host.
        paths, warning = [None] * 3, [""] * 3
    elif not (job.relay_signals or job.warning_signal or job.output_files or script.get("slots")):
        return
    settings = [*warning, *(filled(path or "", job, pod.index) for path in paths)]
    settings.append("append" if outputs.append else "")
    own = ["/bin/sh", "-c", _program(), "muster", *settings]
    if shell := script.get("login-shell"):
        own = [shell, "-l", "-c", 'exec "$@"', shell, *own]
    container["command"] = [*map(literal, own), *container["command"]]


def _warning(pod: PodDraft, run_limit_at: float | None) -> list[str]:
    warning, limit = pod.job.warning_signal, pod.job.run_limit
    if warning and run_limit_at:
        time = str(math.floor(run_limit_at - warning.before))
    elif warning and limit:
        time = f"+{max(math.floor(limit - warning.before), 0)}"
    else:
        return [""] * 3
    return [str(SIGNALS[warning.signal]), "shell" if warning.shell_first else "", time]


def filled(path: str, job: Job, index: int) -> str:
    values = {"j": job.number or job.name, "a": index}

    def replace(match: re.Match[str]) -> str:
        return "%" if match[0] == "%%" else str(values[match[2]]).zfill(int(match[1] or 0))

    return re.sub("%%|%([0-9]{0,2})([aj])", replace, path)


@cache
def _program() -> str:
    lines = files("activities.rendering").joinpath("supervisor.sh").read_text().splitlines()
    return "\n".join(text for line in lines if (text := line.strip()) and text[0] != "#")
