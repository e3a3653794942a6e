"""What any schema left in the archive must migrate, and read as it did."""

import pytest

from tests.upgrade.archive import ROOT, load
from tests.upgrade.readings import known_part
from tests.upgrade.stored_archives import ARCHIVES, read_archive

RECORDED = sorted(ARCHIVES.glob("*.json.xz"))


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
async def test_a_recorded_archive_reads_as_it_did(path, tmp_path):
    stored = load(path)
    then = stored["reading"]
    assert known_part(await read_archive(stored, tmp_path), then) == then
    assert then["runs"]["sweep"]["results"] and all(run["log"] for run in then["runs"].values())


def test_every_schema_has_a_fixture():
    migrations = (ROOT / "activities/archive/migrations/versions").glob("*.py")
    revisions = {path.name.partition("_")[0] for path in migrations}
    assert {path.name.partition(".")[0] for path in RECORDED} == revisions, "run record_archive.py"
