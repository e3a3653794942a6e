"""`muster snapshot`."""

from orchestrator.cli.options import Format, Output, connect
from orchestrator.cli.terminal import counted, print_json, print_warnings, write

_HEADER = "# A Muster cluster at one moment. Edit it, then run `muster simulate` on it.\n"


def snapshot(output: Output = Format.TEXT) -> None:
    """Print the live cluster as YAML for `muster simulate`, with running jobs where they are."""
    import yaml

    with connect() as client:
        cluster = client.snapshot()
    jobs = [item for item in cluster["items"] if "kind" not in item]
    held = sum(bool(job.get("hold")) for job in jobs)
    endless = sum("muster.sh/sim-runtime" not in job["annotations"] for job in jobs)
    warnings = {
        f"{counted(endless, 'job')} with no run limit or estimate will never end; "
        "annotate them with muster.sh/sim-runtime": endless,
        f"{counted(held, 'job')} held or waiting for a dependency will stay held": held,
    }
    print_warnings(warning for warning, applies in warnings.items() if applies)
    if output is Format.JSON:
        print_json(cluster)
    else:
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        write(_HEADER + yaml.dump_all(cluster["items"], Dumper=dumper, sort_keys=False))
