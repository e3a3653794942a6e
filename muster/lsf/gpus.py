"""LSF's GPU requirement, such as `num=2:gmodel=A100:glink=yes`."""

from muster.lsf import units
from muster.values.base import Json
from muster.values.pod_templates import section, set_resource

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
