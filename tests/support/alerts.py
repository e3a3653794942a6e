"""The alert rules in infra/monitoring."""

import yaml

from tests.support.service import ROOT

MONITORING = ROOT / "infra" / "monitoring"


def rules():
    return yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
