"""The parameters of an LSF application profile, as they are written in `lsb.applications`."""

from collections.abc import Callable

from muster.lsf import units
from muster.lsf.gpus import request_gpus, request_job_gpus
from muster.lsf.request import LsfRequest, exit_codes, pre_exec, shell
from muster.lsf.requirements import require
from muster.values.pod_templates import section, set_resource


def _yes(text: str) -> bool:
    if text.lower() not in ("y", "yes", "true", "n", "no", "false"):
        raise ValueError(f"expected Y or N, not {text[:60]!r}")
    return text[0] in "yYtT"


_FIELDS: dict[str, tuple[str, Callable[[str], object]]] = {
    "RUNLIMIT": ("runLimit", units.minutes),
    "ESTIMATED_RUNTIME": ("runningEstimate", units.minutes),
    "RUNTIME": ("runningEstimate", units.minutes),
    "PEND_TIME_LIMIT": ("pendingLimit", units.minutes),
    "ELIGIBLE_PEND_TIME_LIMIT": ("eligiblePendingLimit", units.minutes),
    "REQUEUE_EXIT_VALUES": ("requeueExitCodes", exit_codes),
    "MAX_JOB_REQUEUE": ("maxRequeue", units.whole),
    "RERUNNABLE": ("rerunnable", _yes),
    "PRE_EXEC": ("preExec", pre_exec),
    "POST_EXEC": ("postExec.command", shell),
    "NO_PREEMPT_INTERVAL": ("preemption.protectFirst", units.minutes),
    "NO_PREEMPT_RUN_TIME": ("preemption.protectAfter", units.minutes),
    "NO_PREEMPT_FINISH_TIME": ("preemption.protectLast", units.minutes),
    "MAX_JOB_PREEMPT": ("preemption.maxCount", units.whole),
    "MAX_TOTAL_TIME_PREEMPT": ("preemption.maxTotalTime", units.minutes),
    "PREEMPT_DELAY": ("preemption.delay", units.whole),
}
_MAY_BE_PERCENT = ("NO_PREEMPT_RUN_TIME", "NO_PREEMPT_FINISH_TIME")
_ALWAYS_ON = ("ABS_RUNLIMIT", "JOB_INCLUDE_POSTPROC")
_ALTERNATIVES = {
    "HOST_PRE_EXEC": "it needs LSF's daemons on the host; use PRE_EXEC or an init container",
    "HOST_POST_EXEC": "it needs LSF's daemons on the host; use POST_EXEC",
    "CONTAINER": "put the pod template itself in spec.template",
}


def read_parameter(request: LsfRequest, name: str, value: str) -> None:
    """Raises ValueError for a bad value, or a parameter that Muster cannot honour."""
    if name in _FIELDS:
        path, read = _FIELDS[name]
        if name in _MAY_BE_PERCENT and value.endswith("%"):
            path, read, value = f"{path}Percent", units.whole, value[:-1]
        *parents, field = path.split(".")
        section(request.fields, *parents)[field] = read(value)
    elif name == "RES_REQ":
        require(request, value)
        request_job_gpus(request.template, request.gpus)
        if request.per_node:
            raise ValueError("span[ptile] depends on the job's size; give it to bsub -R")
    elif name == "GPU_REQ":
        request_gpus(request.template, value)
    elif name == "MEMLIMIT":
        set_resource(request.template, "limits", "memory", units.memory(value))
    elif name == "ENV_VARS":
        request.export(value, {})
    elif name == "JOB_SIZE_LIST":
        request.sizes = [units.whole(size, 1) for size in value.split()]
    elif name in _ALWAYS_ON:
        if not _yes(value):
            raise ValueError("is always on in Muster")
    elif name not in ("NAME", "DESCRIPTION"):
        raise ValueError(
            f"is not supported: {_ALTERNATIVES.get(name, 'Muster has no such setting')}"
        )
