"""A twin places pods as its core does, whatever it has been asked before."""

from dataclasses import replace

import pytest

from muster.advice import Verdict
from scheduler.core import gang_of
from scheduler.core.dry_run import dry_run
from scheduler.core.dry_run_nodes import dry_run_outside
from scheduler.core.twin import Twin
from tests.core.builders import Core
from tests.placement.builders import apart, job, near, node, term


def tried(new):
    return replace(gang_of(new), key=f"{new.key} (dry run)")


@pytest.mark.parametrize("ask", [dry_run, dry_run_outside])
@pytest.mark.parametrize("label", ["muster.sh/job", "volcano.sh/job-name"])
def test_a_tried_job_selects_its_own_pods_by_its_name(ask, label):
    scene, own = Core(node("n1"), node("n2")).scene(0), term(**{label: "a"})

    def verdict(count, affinity):
        return ask(Twin(), scene, tried(job("a", count, affinity=affinity))).verdict

    assert verdict(2, apart(own)) is Verdict.FITS
    assert verdict(3, apart(own)) is Verdict.NEVER_FITS
    assert verdict(4, near(own)) is Verdict.FITS
    assert verdict(5, near(own)) is Verdict.NEVER_FITS
