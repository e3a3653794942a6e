"""`muster validate`."""

from orchestrator.cli.options import Files, Format, Namespace, Output
from orchestrator.cli.terminal import counted, print_json, print_table, print_warnings, say


def validate(files: Files, namespace: Namespace = "default", output: Output = Format.TEXT) -> None:
    """Check files without a server, and show the jobs in them."""
    from muster.manifests import read_paths

    bundle = read_paths(files, namespace=namespace)
    print_warnings(bundle.warnings)
    if output is Format.JSON:
        print_json(bundle.jobs)
        return
    rows = [
        (
            job.key,
            job.queue,
            ",".join(f"{task.name}={task.replicas}" for task in job.tasks),
            job.minimum,
            sum(len(job.indexes(task)) for task in job.tasks),
        )
        for job in bundle.jobs
    ]
    if rows:
        print_table(("JOB", "QUEUE", "TASKS", "MINIMUM", "COMPLETIONS"), rows)
    others = f" and {counted(len(bundle.objects), 'other object')}" if bundle.objects else ""
    say(f"Valid: {counted(len(bundle.jobs), 'job')}{others}.")
