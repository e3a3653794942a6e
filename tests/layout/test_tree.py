"""The source stays easy to find one's way in. `make lint` checks its imports."""

import ast
from collections import Counter

import pytest

from tests.support.service import ROOT

PACKAGES = ("muster", "scheduler", "activities", "workflows", "orchestrator")
MODULES = [path for package in PACKAGES for path in sorted((ROOT / package).rglob("*.py"))]


@pytest.fixture(scope="module")
def public_classes():
    return [
        (str(path.relative_to(ROOT)), node)
        for path in MODULES
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    ]


def test_a_class_name_means_one_thing_unless_both_are_published(public_classes):
    counts = Counter(node.name for _, node in public_classes)
    doubled = {name: count for name, count in counts.items() if count > 1}
    assert doubled == {"Action": 2, "InvalidJob": 2, "JobConflict": 2}


def test_every_public_class_says_what_it_is(public_classes):
    bare = [f"{path}: {node.name}" for path, node in public_classes if not ast.get_docstring(node)]
    assert bare == []


def test_no_folder_has_more_than_16_modules():
    modules = [*MODULES, *(ROOT / "tests").rglob("*.py")]
    counts = Counter(path.parent for path in modules if path.name != "__init__.py")
    assert {folder: count for folder, count in counts.items() if count > 16} == {}
