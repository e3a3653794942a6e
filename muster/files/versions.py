"""Keeps the version of a file that a newer one replaces, since the newer one may be torn.

Nothing shows for certain whether a program finished writing a file before it failed: an exception
closes the file just as the last write does. So both versions are kept until the program succeeds.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from muster.files.folder import read_span
from muster.files.listing import DRAFT, PREVIOUS, FileEntry, digest_of, parents_of

NEWER, OLDER = ".unfinished", ".previous"
"""Added to a file's name for the version that does not stand under the name itself."""
_LONGEST_NAME = 255
_SAMPLE_BYTES = 8192
_LEAST_SHARE = 0.9
"""Of its earlier size. A whole checkpoint's size varies a little, with its numbers."""


def name_beside(root: Path, path: str, suffix: str) -> str | None:
    """None if that name is too long, or is one of the program's own."""
    beside = path + suffix
    too_long = len(os.fsencode(beside.rpartition("/")[2])) > _LONGEST_NAME
    return None if too_long or os.path.lexists(root / beside) else beside


def has_only_grown(root: Path, before: FileEntry, now: FileEntry) -> bool:
    *_, (last, start, size) = before.spans()
    return (
        now.size > before.size
        and now.pieces[: len(before.pieces) - 1] == before.pieces[:-1]
        and digest_of(read_span(root, now.path, start, size)) == last
    )


def looks_cut_short(root: Path, before: FileEntry, now: FileEntry) -> bool:
    """Text, such as a report, may well be shorter than the one before."""
    shrunk = now.size < before.size * _LEAST_SHARE
    return shrunk and (not now.size or b"\0" in read_span(root, now.path, 0, _SAMPLE_BYTES))


def replaced_versions(
    root: Path, kept: Mapping[str, FileEntry], listed: Mapping[str, FileEntry], with_deleted: bool
) -> dict[str, FileEntry]:
    """The usable versions in `kept` whose content `listed` lacks, by their file's path."""

    def is_replaced(before: FileEntry) -> bool:
        if not (now := listed.get(before.path)):
            return with_deleted
        try:
            return now.pieces != before.pieces and not has_only_grown(root, before, now)
        except OSError:
            return True

    usable = (each for each in kept.values() if each.size and each.state not in (DRAFT, PREVIOUS))
    return {entry.path: entry for entry in usable if is_replaced(entry)}


def previous_entries(
    root: Path,
    kept: Mapping[str, FileEntry],
    listed: Mapping[str, FileEntry],
    replaced: Mapping[str, FileEntry],
) -> dict[str, FileEntry]:
    """One for each file that was ever replaced, until the file itself is deleted."""
    older = {path.removesuffix(OLDER): e for path, e in kept.items() if e.state == PREVIOUS}
    versions = {path: e for path, e in older.items() if path in listed or path not in kept}
    folders = {parent for path in listed for parent in parents_of(path)}
    entries = {}
    for path, entry in {**versions, **replaced}.items():
        name = name_beside(root, path, OLDER)
        if name and name not in folders and listed.keys().isdisjoint([name, *parents_of(name)]):
            entries[name] = entry._replace(path=name, state=PREVIOUS)
    return entries
