"""Uploads and artifacts in the database and the store, and as `long` on PostgreSQL and S3."""

import time

import pytest
from sqlalchemy import func, select

from activities.archive import tables
from activities.archive.files import artifacts, uploads
from activities.archive.files.artifacts import ArtifactOwner, Artifacts
from activities.archive.files.pieces import PieceStore
from activities.archive.files.uploads import Uploads
from muster.errors import InvalidJob, JobConflict, JobNotFound
from muster.files.listing import FILE, FileEntry, digest_of, encode
from muster.models.wire import TooLarge

OWNER = ArtifactOwner("job", "main", 0)


@pytest.fixture
def pieces(database, store):
    return PieceStore(database, store, 5000)


def listing(*contents):
    return encode(FileEntry(digest_of(c), FILE, len(c), 0, (digest_of(c),)) for c in contents)


async def read(pieces, scope, *contents):
    return b"".join([part async for part in await pieces.read(scope, [*map(digest_of, contents)])])


async def objects(database):
    return await database.read(lambda c: c.scalar(select(func.count()).select_from(tables.packs)))


async def test_content_stays_while_any_upload_that_has_it_is_in_use(database, pieces):
    sent, scope = Uploads(database, pieces, 100), uploads.upload_scope("a")
    old, new = listing(b"old", b"shared"), listing(b"shared", b"new")
    await sent.add_pieces(scope, [b"old", b"shared"])
    assert await sent.add_listing(scope, old) == set()
    between = time.time()
    assert await sent.add_listing(scope, new) == {digest_of(b"new")}
    await sent.add_pieces(scope, [b"new"])
    assert await sent.add_listing(scope, new) == set()
    assert len(await sent.add_listing(uploads.upload_scope("b"), new)) == 2
    with pytest.raises(TooLarge, match="MUSTER_MAX_UPLOAD_SIZE"):
        await sent.add_listing(scope, listing(b"x" * 101))

    assert await database.read(uploads.expiring, between) == {(scope, digest_of(old))}
    await database.write(uploads.expire, between)
    await pieces.collect()
    assert await read(pieces, scope, b"new", b"shared", b"new") == b"newsharednew"
    with pytest.raises(InvalidJob, match="expired"):
        await sent.use(scope, digest_of(old))
    await database.write(uploads.expire, time.time())
    await pieces.collect()
    assert await objects(database) == 0


async def test_a_namespaces_uploads_and_artifacts_share_one_limit(database, pieces):
    sent, kept = Uploads(database, pieces, 9000), Artifacts(database, pieces, 9000)
    await database.write(artifacts.begin, OWNER, "pod", namespace_uid="a", writing=1)
    await sent.add_pieces(uploads.upload_scope("a"), [b"u" * 2500])
    await kept.add_pieces(OWNER, "pod", [b"k" * 2500])
    with pytest.raises(TooLarge, match="MUSTER_MAX_NAMESPACE_FILES_SIZE"):
        await kept.add_pieces(OWNER, "pod", [b"more"])
    with pytest.raises(TooLarge, match="MUSTER_MAX_NAMESPACE_FILES_SIZE"):
        await sent.add_pieces(uploads.upload_scope("a"), [b"more"])
    await sent.add_pieces(uploads.upload_scope("b"), [b"more"])
    await database.write(artifacts.remove, "job")
    await pieces.collect()
    await sent.add_pieces(uploads.upload_scope("a"), [b"more"])


async def test_only_a_whole_save_of_the_latest_pod_counts(database, pieces):
    kept = Artifacts(database, pieces, 100)

    async def save(pod, content, final=False):
        assert await kept.add_listing(OWNER, pod, listing(content), final, "")
        await kept.add_pieces(OWNER, pod, [content])
        assert not await kept.add_listing(OWNER, pod, listing(content), final, "")

    await database.write(artifacts.begin, OWNER, "first", namespace_uid="a", writing=1)
    for step in range(5):
        await save("first", b"step %d" % step)
    assert await objects(database) == 4
    assert await kept.add_listing(OWNER, "first", listing(b"never sent"), True, "")
    (row,) = await database.read(artifacts.of_job, "job")
    assert (row.listing, row.final) == (digest_of(listing(b"step 4")), False)

    await database.write(artifacts.begin, OWNER, "second", namespace_uid="a", writing=2)
    with pytest.raises(JobConflict):
        await save("first", b"late")
    assert await read(pieces, OWNER.scope, b"step 4") == b"step 4"
    await save("second", b"last", final=True)
    assert await objects(database) == 2

    assert await database.read(artifacts.expiring, time.time() - 60) == set()
    assert await database.read(artifacts.expiring, time.time()) == {"job"}
    await database.write(artifacts.remove, "job")
    with pytest.raises(JobNotFound):
        await read(pieces, OWNER.scope, b"last")
