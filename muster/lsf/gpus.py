"""LSF's GPU requirement, such as `num=2:gmodel=A100:glink=yes`."""

import math
import re
from collections.abc import Mapping

from muster.lsf import units
from muster.values.base import Json
from muster.values.pod_templates import section, set_resource
from muster.values.quantity import parse_quantity

_VENDORS = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
_SWITCH = ("yes", "no")
_OPTIONS: dict[str, tuple[str, ...] | None] = {
    "num": None,
    "gmodel": None,
    "gmem": None,
    "mode": ("shared", "exclusive_process"),
    "j_exclusive": _SWITCH,
    "nvlink": _SWITCH,
    "glink": _SWITCH,
    "gvendor": tuple(_VENDORS),
    **dict.fromkeys(("mps", "aff", "block", "gpack"), ("no",)),
}
_TUNING = ("mps", "aff", "block", "gpack", "gtile", "mig_wait")
_REPORTED_SHARE = 0.9
"""A GPU reports somewhat less memory than its name says."""


def read_gpu_options(text: str, warnings: list[str]) -> dict[str, str]:
    """The parts of `bsub -gpu`, less those that only tune how the GPUs are used."""
    options = {"num": "1"}
    for part in filter(str.strip, text.split(":")) if text.strip() != "-" else ():
        key, _, value = (word.strip() for word in part.partition("="))
        if key not in _TUNING:
            _parse(f"{key}={_split_scope(value)[0]}" if value else part)
            options[key] = value
        elif value.lower() != "no":
            warnings.append(f"-gpu: {key[:20]}= is ignored")
    units.whole(_split_scope(options["num"])[0])
    return options


def request_job_gpus(
    template: Json, options: Mapping[str, str], shares: Mapping[str, float] | None = None
) -> None:
    """`shares` says how many times this pod takes an amount for each `task`, `host` or `job`."""
    if not options:
        return
    count, scope = _split_scope(options.get("num", "1"))
    options = {**options, "num": str(math.ceil(int(count) * (shares or {}).get(scope, 1)))}
    if "gmodel" in options:
        options["gmodel"], gigabytes = plain_model(options["gmodel"])
        if gigabytes:
            least = parse_quantity(units.memory(options.get("gmem", "1"))) / 2**20
            wanted = max(math.ceil(least), int(gigabytes * 1024 * _REPORTED_SHARE))
            options |= {"gmem": str(wanted), "j_exclusive": "yes"}
    request_gpus(template, ":".join(f"{key}={value}" for key, value in options.items()))


def plain_model(name: str) -> tuple[str, int | None]:
    """`V100-32G` and `TeslaV100_SXM2_32GB` are a V100 with 32 gigabytes."""
    size = re.search("(?i)[-_]([0-9]+)gb?(?![a-z0-9])", name)
    model = re.sub(
        "(?i)^(nvidia|tesla|geforce|quadro|[-_ ])*|[-_](sxm|pcie|hbm|nvl|[0-9]+g).*", "", name
    )
    return model.replace("_", " ") or name, int(size[1]) if size else None


def _split_scope(text: str) -> tuple[str, str]:
    count, _, scope = text.rpartition("/")
    return (count, scope) if scope in ("task", "host", "job") else (text, "host")


def request_gpus(template: Json, text: str, *, of_muster: bool = False) -> None:
    """Ask for the GPUs in each pod: of the device plugin if a count is all, else of Muster."""
    options = _parse(text)
    count = units.whole(options.get("num", "1").removesuffix("/task"))
    if not count:
        return
    linked = "yes" in (options.get("nvlink"), options.get("glink"))
    alone = options.get("j_exclusive") == "yes" or options.get("mode") == "exclusive_process"
    wanted = {
        "gpu-model": options.get("gmodel"),
        "gpu-memory": units.memory(options["gmem"]) if "gmem" in options else None,
        "gpu-nvlink": "true" if linked else None,
    }
    # LSF's own templates take NVIDIA_VISIBLE_DEVICES from this annotation, with no device plugin.
    if not (
        of_muster or any(wanted.values()) or "lsf.ibm.com/gpuAlloc" in str(template.get("spec"))
    ):
        set_resource(template, "limits", _VENDORS[options.get("gvendor", "nvidia")], str(count))
        return
    if alone or count > 1 or "gmem" not in options:
        wanted["gpu"] = str(count)
    annotations = section(template, "metadata", "annotations")
    annotations |= {f"muster.sh/{key}": value for key, value in wanted.items() if value}


def _parse(text: str) -> dict[str, str]:
    options = {}
    for part in text.split(":") if text.strip() != "-" else ():
        key, _, value = (word.strip() for word in part.partition("="))
        if key not in _OPTIONS or not value:
            raise ValueError(f"{part[:60]!r} is not supported; use {'=, '.join(_OPTIONS)}=")
        if (choices := _OPTIONS[key]) and value.lower() not in choices:
            raise ValueError(f"{part[:60]!r} is not supported; {key} is {' or '.join(choices)}")
        if key == "num" and value.endswith("/host"):
            raise ValueError("num=N/host is not supported; GPUs are counted for each pod")
        options[key] = value.lower() if choices else value
    return options
