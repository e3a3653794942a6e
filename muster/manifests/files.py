"""Reads manifests from files, directories, standard input and request bodies."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random

from muster.errors import InvalidJob
from muster.manifests.bundle import Bundle, read_documents
from muster.manifests.parsing.decoding import load_documents
from muster.manifests.parsing.limits import MAX_INPUT_BYTES, UNLIMITED, Budget
from muster.manifests.parsing.problems import Reading, printable

_EXTENSIONS = (".yaml", ".yml", ".json")
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
"""Kubernetes' own alphabet: with no vowels, a suffix spells no word."""


def read_paths(paths: Iterable[str | os.PathLike[str]], *, namespace: str | None = None) -> Bundle:
    """Read files, directories and `-` as one input. `namespace` is for documents that name none."""
    files = [file for path in paths for file in _files(os.fspath(path))]
    documents = [
        document
        for file in files
        for document in _documents(read_file(file), "standard input" if file == "-" else file)
    ]
    if not documents:
        raise _empty(", ".join("standard input" if file == "-" else file for file in files))
    return read_documents(documents, random_suffix, namespace)


def read_bytes(data: bytes, source: str = "input", *, namespace: str | None = None) -> Bundle:
    """Read YAML or JSON. `source` is what messages call it."""
    return read_documents(named_documents(data, source), random_suffix, namespace)


def named_documents(
    data: bytes, source: str, budget: Budget = UNLIMITED
) -> list[tuple[str, object]]:
    """Parsed but unchecked, each with what messages call it."""
    if documents := list(_documents(data, source, budget)):
        return documents
    raise _empty(source)


def read_file(path: str) -> bytes:
    """Read a file or `-`, and stop just past the size limit."""
    try:
        if path == "-":
            return sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
        with open(path, "rb") as file:
            return file.read(MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise InvalidJob(printable(f"{path}: {error.strerror}")) from None


def random_suffix(source: Random | None = None) -> str:
    """Long enough never to repeat by chance: the new job would replace a finished one."""
    return "".join((source or Random()).choices(_SUFFIX_LETTERS, k=8))


def _empty(source: str) -> InvalidJob:
    return InvalidJob(printable(f"{source}: is empty, with no job or other document"))


def _files(path: str) -> list[str]:
    if path == "-" or not os.path.isdir(path):
        return [path]
    files = sorted(
        str(file)
        for file in Path(path).rglob("*")
        if file.suffix.lower() in _EXTENSIONS
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
    )
    if not files:
        raise InvalidJob(printable(f"{path}: holds no {', '.join(_EXTENSIONS)} files"))
    return files


def _documents(
    data: bytes, source: str, budget: Budget = UNLIMITED
) -> Iterator[tuple[str, object]]:
    with Reading(source).locate():
        documents = load_documents(data, budget)
    for position, document in enumerate(documents, 1):
        yield (f"{source}, document {position}" if len(documents) > 1 else source), document
