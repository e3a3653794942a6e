"""A shadow scheduler places pods as its core does, whatever it has been asked before."""

import random
from dataclasses import replace

import pytest

from muster.models.advice import Verdict
from scheduler.core import gang_of
from scheduler.core.whatif.dry_run import dry_run
from scheduler.core.whatif.node_fit import dry_run_outside
from scheduler.core.whatif.shadow import ShadowScheduler
from tests.core.builders import Core
from tests.placement.builders import apart, job, near, node, places, term


def tried(new):
    return replace(gang_of(new), key=f"{new.key} (dry run)")


@pytest.mark.parametrize("ask", [dry_run, dry_run_outside])
@pytest.mark.parametrize("label", ["muster.sh/job", "volcano.sh/job-name"])
def test_a_tried_job_selects_its_own_pods_by_its_name(ask, label):
    snapshot, own = Core(node("n1"), node("n2")).snapshot(0), term(**{label: "a"})

    def verdict(count, affinity):
        return ask(ShadowScheduler(), snapshot, tried(job("a", count, affinity=affinity))).verdict

    assert verdict(2, apart(own)) is Verdict.FITS
    assert verdict(3, apart(own)) is Verdict.NEVER_FITS
    assert verdict(4, near(own)) is Verdict.FITS
    assert verdict(5, near(own)) is Verdict.NEVER_FITS


@pytest.mark.parametrize("label", ["volcano.sh/job-name", "volcano.sh/task-spec"])
def test_pods_that_others_made_keep_their_volcano_labels(label):
    snapshot, labels = Core(node("n1"), node("n2")).snapshot(0), {label: "theirs"}
    pods = job("a", 3, labels=labels, affinity=apart(term(**labels)))
    assert dry_run_outside(ShadowScheduler(), snapshot, gang_of(pods)).largest_size == 2


def test_a_dry_run_chooses_the_cores_gpus_after_jobs_have_ended_and_others_were_tried():
    rng, shadow = random.Random(0), ShadowScheduler()
    core = Core(*(node(f"n{n}", rng.choice([8, 16]), rng.choice([2, 4])) for n in range(6)))

    def some_job(name, shares):
        return job(name, rng.randint(1, 2), cpu=rng.choice([1, 2, 4]), gpu=rng.choice(shares))

    for number in range(30):
        dry_run(shadow, core.snapshot(0), tried(some_job("idle", [0.1, 0.9, 4])))
        new = some_job(f"j{number}", [0.25, 0.3, 0.45, 0.7, 1])
        advice = dry_run(shadow, core.snapshot(0), tried(new))
        core.add(new)
        core.schedule(0)
        real = places(core, new.name)
        assert {each.node for each in advice.placement} == {at.node for at in real}
        assert {(each.node, gpu) for each in advice.placement for gpu in each.gpus} == {
            (at.node, gpu) for at in real for gpu in at.gpus
        }
        if not real or rng.random() < 0.6:
            core.remove_job(new.key)
