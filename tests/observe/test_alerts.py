"""The files in infra/monitoring are valid, and every alert fires and has a runbook."""

import shutil
import subprocess

import pytest
import yaml

from tests.support.alerts import MONITORING, rules
from tests.support.service import ROOT


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool on PATH")
@pytest.mark.stack
def test_promtool_accepts_the_configuration_and_fires_each_alert():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        command = ["promtool", *arguments]
        result = subprocess.run(command, cwd=MONITORING, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    tests = yaml.safe_load((MONITORING / "alerts.test.yml").read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    fired = {check["alertname"] for check in checks if check.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in rules()}


def test_each_alert_points_at_its_runbook():
    for rule in rules():
        path, anchor = rule["annotations"]["runbook"].split("#")
        assert anchor == rule["alert"].lower()
        assert f"\n## {rule['alert']}\n" in (ROOT / path).read_text()
