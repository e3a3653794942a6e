"""`muster doctor`."""

import asyncio
import os
import re
from typing import Annotated

import typer

from muster.local_sandbox import default_directory, running_sandbox
from orchestrator.cli.options import Format, Output
from orchestrator.cli.terminal import Styled, print_json, say

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def doctor(
    server: Annotated[
        str | None,
        typer.Option(
            envvar="MUSTER_SERVER", metavar="URL", help="A replica. Default: MUSTER_LISTEN."
        ),
    ] = None,
    service_account: Annotated[
        str | None,
        typer.Option(metavar="NAMESPACE/NAME", help="Check its permissions, and not your own."),
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Check an installation, and say how to fix it.

    It takes the settings of `muster serve`, so run it in a replica's pod. With no settings it
    checks the running sandbox. It exits with 1 if a check fails.
    """
    if service_account and not re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", service_account):
        raise typer.BadParameter("must be NAMESPACE/NAME", param_hint="--service-account")

    from orchestrator.doctor import examine
    from orchestrator.doctor.finding import Status
    from orchestrator.settings import load_settings

    settings, sandbox = load_settings(), running_sandbox()
    if (
        sandbox
        and settings.kubeconfig in (None, sandbox.kubeconfig)
        and os.environ.get("TEMPORAL_HOST") in (None, "", sandbox.temporal_host)
    ):
        server = server or sandbox.server
        settings.kubeconfig, settings.temporal_host = sandbox.kubeconfig, sandbox.temporal_host
        settings.temporal_namespace = sandbox.temporal_namespace
        if not settings.tenancy_file and (own := default_directory() / "tenancy.yaml").exists():
            settings.tenancy_file = own

    findings = asyncio.run(examine(settings, server, service_account))
    if output is Format.JSON:
        print_json(findings)
    else:
        for finding in findings:
            status = Styled(f"{finding.status:<8}", _COLOURS.get(finding.status))
            say(status, f"{finding.check:<12} {' '.join(finding.message.split())}")
            if finding.fix:
                say(" " * 21, finding.fix)
    if any(finding.status is Status.FAILED for finding in findings):
        raise typer.Exit(1)
