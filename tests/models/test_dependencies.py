"""Conditions on other jobs."""

import pytest

from muster.models.dependencies import DependencyState, Truth, parse
from muster.models.status import Phase

MET, WAITING, NEVER = Truth.MET, Truth.WAITING, Truth.NEVER
STATES = {
    "ns/good": DependencyState(Phase.SUCCEEDED, True, 0),
    "ns/bad": DependencyState(Phase.FAILED, True, 3),
    "ns/running": DependencyState(Phase.RUNNING, True, None),
    "ns/queued": DependencyState(Phase.QUEUED, False, None),
    "ns/requeued": DependencyState(Phase.QUEUED, True, 3),
    "other/dropped": DependencyState(Phase.CANCELLED, False, None),
}


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [
        ("good", MET),
        ("done(bad)", NEVER),
        ("done(absent)", WAITING),
        ("ended('bad')", MET),
        ("ended(running)", WAITING),
        ("exit(good)", NEVER),
        ("exit(bad, 3)", MET),
        ("exit(bad,>3)", NEVER),
        ("exit(requeued, 3)", WAITING),
        ("exit(other/dropped)", MET),
        ("exit(other/dropped, != 1)", NEVER),
        ("started(requeued)", MET),
        ("started(queued)", WAITING),
        ("started(other/dropped)", NEVER),
        ("!exit(running)", WAITING),
        ("not done(bad)", MET),
        ("running && bad", NEVER),
        ("running || good", MET),
        ("good or bad AND bad", MET),
        ("(good or bad) and bad", NEVER),
        ("!(bad && running)", MET),
    ],
)
def test_verdicts(expression, verdict):
    condition = parse(expression)
    assert condition.evaluate(STATES, "ns") is verdict
    assert parse(condition.spell()) == condition


def test_jobs():
    assert parse("a && !exit(x/b, 2) || started(a)").jobs("ns") == {"ns/a", "x/b"}


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("", "ends where"),
        ("a b", "expected && or"),
        ("a & b", "cannot read '& b'"),
        ("numdone(a, *)", r"numdone\(\) is not supported"),
        ("done(a[3])", "no wildcard or array index"),
        ("exit(a, x)", "expected an exit code"),
        ("(" * 5000, "nested more than 32 deep"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(expression, cause):
    with pytest.raises(ValueError, match=cause):
        parse(expression)
