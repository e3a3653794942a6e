"""`muster validate`."""

from orchestrator.cli.options import Files, Format, Namespace, Output
from orchestrator.cli.terminal import counted, print_json, print_table, print_warnings, say


def validate(files: Files, namespace: Namespace = "default", output: Output = Format.TEXT) -> None:
    """Check files without a server, and show the jobs in them."""
    from muster.manifests import read_paths

    bundle = read_paths(files, namespace=namespace)
    print_warnings(bundle.warnings)
    jobs = bundle.all_jobs
    missing = (name for flow in bundle.flows for name in flow.missing)
    print_warnings(
        f"the JobTemplate {name} is not in the input, so it is not checked" for name in missing
    )
    if output is Format.JSON:
        print_json(jobs)
        return
    rows = [
        (
            job.key,
            job.queue,
            ",".join(f"{task.name}={task.replicas}" for task in job.tasks),
            job.minimum,
            sum(len(job.indexes(task)) for task in job.tasks),
        )
        for job in jobs
    ]
    if rows:
        print_table(("JOB", "QUEUE", "TASKS", "MINIMUM", "COMPLETIONS"), rows)
    others = f" and {counted(len(bundle.objects), 'other object')}" if bundle.objects else ""
    say(f"Valid: {counted(len(jobs), 'job')}{others}.")
