"""What a save holds of files that are being written, with the real database and store."""

import asyncio
import math
import os
import time

import pytest

from activities.archive.database import Database
from activities.archive.files import artifacts
from activities.archive.files.artifacts import ArtifactOwner, Artifacts
from activities.archive.files.pieces import PieceStore
from activities.archive.store import FileStore
from muster.files import saving
from muster.files.listing import DRAFT, EARLIER, GROWING, PIECE_BYTES, PREVIOUS
from muster.files.saving import End, Saver, Stage
from muster.files.transfer import split_frames

OWNER = ArtifactOwner("job", "main", 0)


class Pod:
    """Its files count as being written until a save `at_rest` has seen them."""

    def __init__(self, folder, monkeypatch):
        self.root, self._monkeypatch = folder / "work", monkeypatch
        self.root.mkdir()
        self.database = Database(f"sqlite:///{folder}/archive.db")
        self._pieces = PieceStore(self.database, FileStore(str(folder / "store")), 1 << 40)
        self._artifacts = Artifacts(self.database, self._pieces, 3 * PIECE_BYTES)
        self.saver = Saver(self.post, self.root, ["."])
        self.on_request = lambda: None

    def write(self, name, content, mode="wb"):
        place = self.root / name
        before = place.exists() and place.stat().st_ctime_ns
        with place.open(mode) as file:
            file.write(content)
        while place.stat().st_ctime_ns == before:  # The file system's clock is coarse.
            place.touch()

    def post(self, path, body):
        self.on_request()
        if path == "pieces":
            call = self._artifacts.add_pieces(OWNER, "pod", split_frames(body))
        else:
            call = self._artifacts.add_listing(OWNER, "pod", body, False, "")
        return " ".join(asyncio.run_coroutine_threadsafe(call, self._loop).result() or ()).encode()

    async def save(self, stage=Stage.RUNNING, at_rest=False, ends=()):
        """Returns what the archive then has: each file's content and state."""
        self._loop = asyncio.get_running_loop()
        self._monkeypatch.setattr(saving, "QUIET_SECONDS", 0 if at_rest else math.inf)
        await asyncio.to_thread(self.saver.save, stage, ends)
        (row,) = await self.database.read(artifacts.of_job, OWNER.job)
        entries = await self._pieces.listing(OWNER.scope, row.listing)
        return {entry.path: (await self._content(entry), entry.state) for entry in entries}

    def retry(self):
        """The next pod, whose files are those that the last save has under their own names."""
        self.saver = Saver(self.post, self.root, ["."], self.saver.kept.values())

    async def _content(self, entry):
        reads = [await self._pieces.read(OWNER.scope, [piece]) for piece in entry.pieces]
        return b"".join([part for read in reads async for part in read])


@pytest.fixture
async def pod(tmp_path, monkeypatch):
    made = Pod(tmp_path, monkeypatch)
    facts = {"namespace_uid": "a", "resumes": None, "writing": 1}
    await made.database.write(artifacts.begin, OWNER, "pod", **facts)
    yield made
    made.database.close()


@pytest.mark.parametrize("start", [b"1\n", b"1\n" * PIECE_BYTES], ids=["small", "large"])
async def test_a_log_is_saved_while_it_grows_and_holds_no_deleted_file_back(pod, start):
    pod.write("old", b"old")
    await pod.save(at_rest=True)
    pod.write("log", start)
    assert (await pod.save())["log"] == (start, DRAFT)
    pod.write("log", b"2\n", "ab")
    (pod.root / "old").unlink()
    assert await pod.save() == {"log": (start + b"2\n", GROWING)}
    assert await pod.save(at_rest=True) == {"log": (start + b"2\n", "")}


async def test_half_a_checkpoint_replaces_no_whole_one(pod):
    pod.write("last", b"\0whole")
    pod.write("step-1", b"\0one")
    await pod.save(at_rest=True)
    (pod.root / "step-1").unlink()
    pod.write("last", b"\0ha")
    pod.write("step-2", b"\0t")
    await pod.save()
    pod.write("step-2", b"w", "ab")
    assert await pod.save() == {
        "last": (b"\0whole", EARLIER),
        "last.unfinished": (b"\0ha", DRAFT),
        "step-1": (b"\0one", ""),
        "step-2": (b"\0tw", DRAFT),
    }
    assert await pod.save(Stage.SUCCEEDED) == {"last": (b"\0ha", ""), "step-2": (b"\0tw", "")}


async def test_files_that_change_at_every_moment_keep_no_others_out(pod):
    turns = iter(range(1, 256))

    def rewrite():
        turn = bytes([next(turns)])
        pod.write("small", turn)
        pod.write("large", turn * PIECE_BYTES)

    pod.write("calm", b"one")
    await pod.save(at_rest=True)
    rewrite()
    pod.on_request = rewrite
    assert await pod.save() == {"calm": (b"one", ""), "small": (b"\1", DRAFT)}
    pod.write("calm", b"two")
    assert (await pod.save(Stage.OVERDUE, at_rest=True))["calm"] == (b"two", "")


async def test_a_draft_makes_way_if_the_files_are_too_large_with_it(pod):
    pod.write("model", b"a" * 2 * PIECE_BYTES)
    await pod.save(at_rest=True)
    pod.write("model", b"b" * 2 * PIECE_BYTES)
    assert await pod.save() == {"model": (b"a" * 2 * PIECE_BYTES, EARLIER)}


async def test_what_a_lost_pod_left_unfinished_stays_and_says_so(pod):
    for content in (b"a", b"b"):
        pod.write("events", b"\0" + content, "ab")
        pod.write("log", content, "ab")
        left = await pod.save()
    assert left == {"events": (b"\0a\0b", DRAFT), "log": (b"ab", GROWING)}
    (pod.root / "events").unlink()  # The next pod is given no draft.
    pod.retry()
    assert await pod.save(Stage.SUCCEEDED) == left


async def test_a_kill_in_the_middle_of_a_checkpoint_leaves_the_one_before(pod):
    pod.write("last", b"\0whole")
    await pod.save(at_rest=True)
    for number, stage in enumerate((Stage.STOPPING, Stage.OVERDUE, Stage.OVERDUE, Stage.KILLED)):
        pod.write("last", b"\0half"[: number + 1])
        pod.write("next", b"\0", "ab")
        pod.write("log", b"%d" % number, "ab")
        pod.write("step", b"\0%d" % number)
        left = await pod.save(stage)
    assert left == {
        "last": (b"\0whole", EARLIER),
        "last.unfinished": (b"\0hal", DRAFT),
        "next": (b"\0" * 4, DRAFT),
        "log": (b"0123", GROWING),
        "step": (b"\0003", GROWING),
        "step.previous": (b"\0002", PREVIOUS),
    }


async def test_a_checkpoint_in_text_keeps_the_deleted_one_until_it_is_whole(pod):
    pod.write("1.json", b"[1]")
    await pod.save(at_rest=True)
    (pod.root / "1.json").unlink()
    for part in (b"[", b"2"):
        pod.write("2.json", part, "ab")
        assert (await pod.save())["1.json"] == (b"[1]", "")
    pod.write("2.json", b"]", "ab")
    assert await pod.save(at_rest=True) == {"2.json": (b"[2]", "")}


async def test_a_file_that_grows_and_then_mends_its_header_stays_of_use(pod):
    pod.write("table", b"\0one|a")
    await pod.save(at_rest=True)
    pod.write("table", b"b", "ab")
    await pod.save()
    pod.write("table", b"\0two", "r+b")
    assert await pod.save() == {
        "table": (b"\0one|ab", GROWING),
        "table.unfinished": (b"\0two|ab", DRAFT),
    }


WHOLE, NEXT, HALF = b"\0the first", b"\0the other", b"\0the"


@pytest.mark.parametrize("seen_at_rest", [False, True])
@pytest.mark.parametrize(
    ("stage", "last", "resumes_from"),
    [
        (Stage.KILLED, HALF, WHOLE),
        (Stage.KILLED, NEXT, WHOLE),
        (Stage.FAILED, HALF, WHOLE),
        (Stage.FAILED, b"", WHOLE),
        (Stage.FAILED, NEXT, NEXT),
        (Stage.FAILED, b"text", b"text"),
    ],
)
async def test_a_failure_keeps_both_versions_of_a_rewritten_file(
    pod, stage, last, resumes_from, seen_at_rest
):
    pod.write("last", WHOLE)
    await pod.save(at_rest=True)
    pod.write("last", last)
    if seen_at_rest:  # The news of the end is late.
        await pod.save(at_rest=True)
    expected = {"last": (WHOLE, EARLIER), "last.unfinished": (last, DRAFT)}
    if resumes_from == last:
        expected = {"last": (last, ""), "last.previous": (WHOLE, PREVIOUS)}
    ends = [End(stage, time.time())]
    for _ in range(2):
        assert await pod.save(stage, at_rest=True, ends=ends) == expected


@pytest.mark.parametrize("stage", [Stage.KILLED, Stage.FAILED])
async def test_both_versions_outlast_a_retry_that_fails_but_no_success(pod, stage):
    pod.write("last", WHOLE)
    await pod.save(at_rest=True)
    pod.write("last", NEXT)
    left = await pod.save(stage)
    restored = left["last"][0]
    pod.write("last", restored)
    os.utime(pod.root / "last", ns=(0, pod.saver.kept["last"].mtime_ns))
    pod.retry()
    await pod.save(at_rest=True)
    assert {content for content, _ in (await pod.save(Stage.FAILED)).values()} == {WHOLE, NEXT}
    assert await pod.save(Stage.SUCCEEDED) == {"last": (restored, "")}


async def test_what_a_killed_program_had_finished_is_given_to_its_retry(pod):
    for name in ("early", "renamed"):
        pod.write(name, WHOLE)
    await pod.save(at_rest=True)
    pod.write("early", NEXT)
    left = await pod.save(Stage.KILLED, ends=[End(Stage.KILLED, time.time() + 10)])
    assert left["early"] == (NEXT, "") and not pod.saver.in_doubt
    pod.write("new", HALF)
    os.utime(pod.root / "new", (1e9, 1e9))  # Its time of writing is before that of the rename.
    (pod.root / "new").replace(pod.root / "renamed")
    pod.write("report", b"out of memory\n")
    left = await pod.save(Stage.KILLED)
    assert (left["renamed"], left["report"]) == ((HALF, ""), (b"out of memory\n", GROWING))


async def test_a_failure_keeps_the_checkpoint_that_was_deleted_for_a_new_one(pod):
    pod.write("step-1", WHOLE)
    await pod.save(at_rest=True)
    (pod.root / "step-1").unlink()
    pod.write("step-2", HALF)
    assert await pod.save(Stage.FAILED) == {
        "step-1.previous": (WHOLE, PREVIOUS),
        "step-2": (HALF, ""),
    }


async def test_an_older_version_goes_with_its_file_and_takes_nothing_from_others(pod):
    for content in (b"a", b"b"):
        for name in ("gone", "own", "n" * 255):
            pod.write(name, content)
        pod.write("own.previous", b"mine")
        left = await pod.save(at_rest=True)
    assert left["gone.previous"] == (b"a", PREVIOUS) and left["own.previous"] == (b"mine", "")
    (pod.root / "gone").unlink()
    assert {*await pod.save(at_rest=True)} == {"own", "own.previous", "n" * 255}
    for content in (b"a", b"b"):
        pod.write("large", content * 2 * PIECE_BYTES)
        left = await pod.save(at_rest=True)
    assert left["large"] == (b"b" * 2 * PIECE_BYTES, "") and "large.previous" not in left


async def test_one_containers_crash_casts_no_doubt_on_what_another_wrote_later(pod):
    pod.write("model", WHOLE)
    await pod.save(at_rest=True)
    pod.write("model", HALF)
    ends = [End(Stage.KILLED, time.time() - 3600)]
    assert (await pod.save(Stage.KILLED, ends=ends))["model"] == (HALF, "")


@pytest.mark.parametrize("seen_busy", [False, True])
async def test_a_first_version_is_torn_although_it_was_saved_before_the_news(pod, seen_busy):
    pod.write("log", b"one\n")
    await pod.save(at_rest=True)
    pod.write("log", b"tw", "ab"), pod.write("model", HALF)
    ends = [End(Stage.KILLED, time.time())]
    if seen_busy:
        await pod.save()
    await pod.save(at_rest=True)
    for _ in range(2):
        left = await pod.save(Stage.KILLED, ends=ends)
        assert left == {"log": (b"one\ntw", ""), "model": (HALF, DRAFT)}


@pytest.mark.parametrize("other", [-3600, 3600])
@pytest.mark.parametrize("stage", [Stage.KILLED, Stage.FAILED])
async def test_a_file_is_torn_by_either_of_two_containers_ends(pod, stage, other):
    pod.write("model", WHOLE)
    await pod.save(at_rest=True)
    pod.write("model", HALF)
    ends = [End(Stage.KILLED, time.time() + other), End(stage, time.time())]
    left = await pod.save(Stage.KILLED, ends=ends)
    assert left == {"model": (WHOLE, EARLIER), "model.unfinished": (HALF, DRAFT)}
    assert pod.saver.in_doubt


@pytest.mark.parametrize("pauses_saved", [1, 2, 3])
async def test_a_rewrite_that_was_saved_in_its_pauses_is_still_known_to_be_torn(pod, pauses_saved):
    pod.write("last", WHOLE)
    await pod.save(at_rest=True)
    for pause, part in enumerate((b"\0a", b"b", b"c")):
        pod.write("last", part, "ab" if pause else "wb")
        if pause < pauses_saved:
            await pod.save(at_rest=True)
    left = await pod.save(Stage.KILLED)
    assert left == {"last": (WHOLE, EARLIER), "last.unfinished": (b"\0abc", DRAFT)}
