"""Which parts of a message count as another namespace's names."""

from types import SimpleNamespace

import pytest

from orchestrator.backend.redaction import HIDDEN, redact
from scheduler.kube import kinds

VIEW = SimpleNamespace(objects={kinds.NAMESPACE: {"/mine": {}, "/theirs": {}, "/com": {}}})


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("It is held for mine/a, theirs/b.", f"It is held for mine/a, {HIDDEN}."),
        ("Made way for theirs/b.c: its priority", f"Made way for {HIDDEN}: its priority"),
        ("Made way for deleted/b: its priority", f"Made way for {HIDDEN}: its priority"),
        ("Pod theirs/web-0 is there", "A pod in another namespace is there"),
        ("and queue theirs/q used 2", "and a queue in another namespace used 2"),
        ("It needs 2 nvidia.com/gpu", None),
        ("cannot pull library/busybox or registry.example/theirs/app:1", None),
        ("has taint theirs/gpu=yes:NoSchedule", None),
    ],
)
def test_only_names_in_unreadable_namespaces_are_hidden(text, shown):
    assert redact(text, VIEW, ["mine"]) == (shown or text)
