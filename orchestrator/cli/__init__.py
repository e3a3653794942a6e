"""The `muster` command."""

import sys

from muster.errors import MusterError
from orchestrator.sandbox import SandboxError


def main() -> None:
    from orchestrator.cli.app import app
    from orchestrator.cli.terminal import print_error

    try:
        app(prog_name="muster")
    except (MusterError, SandboxError) as error:
        print_error(str(error))
        sys.exit(1)
