"""What an upload leaves out, by Git's rules."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from muster.errors import InvalidJob
from muster.files.listing import parents_of

_IGNORE_FILES = (".gitignore", ".musterignore")


class _Rule(NamedTuple):
    """One line. It judges a path by its own name: what is in a folder gets its own verdict."""

    matches: Callable[[str], bool]
    ignores: bool
    only_folders: bool


class Ignores:
    """The rules of the folder, of its subfolders, and of the repository above it."""

    def __init__(self, root: Path) -> None:
        top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
        self._top, self._rules = top, cache(self._read)
        self._prefix = "".join(f"{part}/" for part in root.relative_to(top).parts)
        # A folder that its repository ignores, such as build/, was asked for all the same.
        if any(self._matches(parent, True) for parent in parents_of(self._prefix)):
            self._top, self._prefix = root, ""
            self._rules.cache_clear()

    def __call__(self, path: str, is_folder: bool) -> bool:
        return path.rpartition("/")[2] == ".git" or self._matches(self._prefix + path, is_folder)

    def _matches(self, path: str, is_folder: bool) -> bool:
        for folder in reversed(["", *parents_of(path)]):
            inner = path[len(folder) :].lstrip("/")
            for rule in reversed(self._rules(folder)):
                if (is_folder or not rule.only_folders) and rule.matches(inner):
                    return rule.ignores
        return False

    def _read(self, folder: str) -> list[_Rule]:
        rules: list[_Rule] = []
        for name in (*([] if folder else [".git/info/exclude"]), *_IGNORE_FILES):
            if (file := self._top / folder / name).is_file():
                try:
                    data = file.read_bytes()
                    text = data.decode(json.detect_encoding(data), "surrogateescape")
                    rules += filter(None, map(_rule, re.split("\r?\n", text)))
                except (OSError, ValueError, re.error) as error:  # Going on could send a secret.
                    raise InvalidJob(f"upload: cannot use {file}: {error}") from error
        return rules


def _rule(line: str) -> _Rule | None:
    from wcmatch import glob

    text = re.sub(r"(?<!\\) +$", "", line).removeprefix("!")
    pattern = text.removesuffix("/")
    dangling_escape = (len(pattern) - len(pattern.rstrip("\\"))) % 2
    if line.startswith("#") or dangling_escape or not pattern.strip("/"):
        return None
    anchored = "/" in pattern
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | glob.CASE
    match = glob.compile(pattern.removeprefix("/"), flags=flags).match
    return _Rule(
        match if anchored else lambda path: match(path.rpartition("/")[2]),
        ignores=not line.startswith("!"),
        only_folders=text.endswith("/"),
    )
