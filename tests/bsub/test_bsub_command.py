"""`muster bsub` as a command."""

import json

from typer.testing import CliRunner

from orchestrator.cli.app import app


def test_a_dry_run_prints_the_native_job():
    script = "#BSUB -J sim -n 4\n./simulate\n"
    arguments = ["bsub", "--dry-run", "--namespace", "ml", "-q", "night", "-o", "json"]
    [job] = json.loads(CliRunner().invoke(app, arguments, input=script).stdout)
    assert [job[key] for key in ("namespace", "name", "queue")] == ["ml", "sim", "night"]
    assert job["minAvailable"] == 4


def test_help_is_the_commands_only_before_the_job_begins():
    assert "#BSUB" in CliRunner().invoke(app, ["bsub", "-h"]).stdout
    [job] = json.loads(CliRunner().invoke(app, ["bsub", "--dry-run", "df", "-h"]).stdout)
    assert job["tasks"][0]["template"]["spec"]["containers"][0]["command"][-1] == "df -h"
