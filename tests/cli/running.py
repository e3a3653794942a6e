"""Runs the `muster` command in this process, through its real entry point."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from orchestrator.cli import main

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
PROGRAM = [sys.executable, "-m", "orchestrator"]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def muster(*arguments, code=0):
    out, err = io.StringIO(), io.StringIO()
    argv = ["muster", *map(str, arguments)]
    with redirect_stdout(out), redirect_stderr(err), patch.object(sys, "argv", argv):
        try:
            main()
        except SystemExit as end:
            outcome = Outcome(end.code, out.getvalue(), err.getvalue())
    assert outcome.code == code, outcome
    return outcome
