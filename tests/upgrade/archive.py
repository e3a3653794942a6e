"""Fixtures on disk: a folder for each release, of JSON compressed with xz."""

import json
import lzma
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIXTURES = Path(__file__).with_name("fixtures")


def this_release():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def recorded(pattern):
    return sorted(FIXTURES.glob(f"*/{pattern}.json.xz"))


def label(path):
    return f"{path.parent.name}/{path.name.removesuffix('.json.xz')}"


def load(path):
    return json.loads(lzma.decompress(path.read_bytes()))


def save(folder, name, document):
    text = json.dumps(document, separators=(",", ":"))
    (folder / f"{name}.json.xz").write_bytes(lzma.compress(text.encode(), preset=9))
