"""How a reason is worded for each reader."""

from muster.models.reasons import (
    HIDDEN_JOB,
    OPERATOR,
    JobRef,
    Phrase,
    QueueRef,
    Reader,
    namespaces_in,
    word,
)
from scheduler.core import gang_of
from scheduler.core.model.objection import as_objection, node_causes
from scheduler.core.whatif.dry_run import dry_run
from scheduler.core.whatif.shadow import ShadowScheduler
from tests.core.builders import Core, job, nodes

MINE = Reader.of("mine")


def test_only_references_to_unreadable_namespaces_are_hidden():
    inner = Phrase("{a} and {b}", a=QueueRef("theirs/q"), b=QueueRef("shared"))
    text = Phrase("{jobs}; {queues}", jobs=[JobRef("mine/a"), JobRef("gone/b")], queues=inner)
    assert word(text, OPERATOR) == "mine/a, gone/b; queue theirs/q and queue shared"
    assert (
        word(text, MINE) == f"mine/a, {HIDDEN_JOB}; a queue in another namespace and queue shared"
    )
    assert namespaces_in([text]) == {"mine", "gone", "theirs"}


def test_what_only_looks_like_a_name_or_a_template_stays_as_it_is():
    words = "cannot pull theirs/{app}"
    assert word(words, MINE) == word(Phrase("{cause}", cause=words), MINE) == words


def test_advice_names_other_jobs_only_to_those_who_may_read_them():
    core = Core(*nodes(1), job("secret", cpu=4, namespace="theirs"))
    core.schedule(0)
    new = gang_of(job("new", namespace="mine", priority=9))
    advice = dry_run(ShadowScheduler(), core.snapshot(1), new)
    assert advice.namespaces() == {"theirs"}
    assert advice.worded(Reader.of("theirs")).preempts[0].job == "theirs/secret"
    assert "secret" not in advice.worded(MINE).model_dump_json()


def test_a_plugins_words_agree_with_the_number_of_nodes():
    found = {as_objection("is a spot node"): ["a", "b"], as_objection("has no disk"): ["c"]}
    assert [cause.predicate for cause in node_causes(found)] == ["are a spot node", "has no disk"]
