"""Chunks of logs in a folder and, as `long`, in S3."""

import asyncio
import random
import re
from dataclasses import replace

import pytest

from activities.archive import history
from activities.archive.collector import poll_seconds
from activities.archive.log_chunks import START, logs_of, pods_lacking_logs
from activities.archive.log_cursor import LogCursor
from activities.archive.log_reader import LogReader, interleave, start_of_tail
from activities.archive.log_writer import LogWriter
from activities.archive.store import job_folder
from activities.archive.usage import charge_pods
from tests.archive.builders import account, buffer, stamped, use


@pytest.fixture
def writer(database, store):
    return LogWriter(database, store)


async def copy(writer, into, data, step):
    for start in range(0, len(data), step):
        await writer.add(into, data[start : start + step])
        await writer.flush([into])
    writer.end(into, complete=True)
    await writer.flush([into])


async def read(database, store, tail=None):
    readers = []
    for log in await database.read(logs_of, "job"):
        place = START if tail is None else await start_of_tail(database, store, log, tail)
        readers.append(LogReader(database, store, log, place))
    return b"".join([text async for _, text in interleave(readers)])


async def test_copies_by_two_replicas_give_each_byte_once(database, store, writer):
    rng, time, lines = random.Random(3), 0, []
    for number in range(60):
        time += rng.random() < 0.3
        lines.append((time, rng.choice([b"\n", b"%d\n" % number, b"10%\r20%\r\n", b"\xff\0\n"])))
    lines.append((time, b"no end"))
    other, data = LogWriter(database, store), stamped(lines)
    await asyncio.gather(copy(writer, buffer("a"), data, 97), copy(other, buffer("a"), data, 230))
    texts = [text for _, text in lines]
    assert await read(database, store) == b"".join(texts)
    for tail in (0, 1, 2, 17, 61, 100):
        assert await read(database, store, tail) == b"".join(texts[-tail:] if tail else [])


async def test_many_logs_are_interleaved_by_time(database, store, writer):
    rng = random.Random(1)
    owners = [rng.randrange(time // 30, time // 30 + 20) for time in range(600)]
    texts = [b"%d %b\n" % (time, b"x" * (400_000 if time == 99 else 5)) for time in range(600)]
    for pod in set(owners):
        lines = [(time, texts[time]) for time, owner in enumerate(owners) if owner == pod]
        await copy(writer, buffer(f"p{pod}"), stamped(lines), 100_000)
    assert await read(database, store) == b"".join(texts)


async def test_a_cut_keeps_the_start_and_the_end_and_says_so(database, store, writer):
    lines = [(number, b"line %04d\n" % number) for number in range(3000)]
    await copy(writer, buffer("a", cap=4000), stamped(lines), 20_000)
    head, cut, tail = re.split(rb"muster: ([\d,]+) bytes are cut.*\n", await read(database, store))
    whole = b"".join(text for _, text in lines)
    assert whole.startswith(head) and whole.endswith(tail)
    assert min(len(head), len(tail)) > 1400 and len(head + tail) <= 4000
    assert len(head + tail) + int(cut.replace(b",", b"")) == len(whole)


async def test_a_log_that_is_removed_while_it_is_read_says_so(database, store, writer):
    await copy(writer, buffer("a"), stamped([(1, b"one\n")]), 100)
    await store.delete_folder(job_folder("job"))
    assert b"no longer in the archive" in await read(database, store)
    await database.write(history.remove_logs, ["job"])
    assert await read(database, store) == b""


async def test_a_poll_repeats_nothing_and_notices_a_rotation(database, store, writer):
    polled = buffer("a")
    for lines in ([(1, b"one\n")], [(1, b"one\n"), (2, b"two\n")], [], [(9, b"nine\n")]):
        polled.cursor.begin(at_tail=False)
        await writer.add(polled, stamped(lines))
    await writer.flush([polled])
    assert re.fullmatch(rb"one\ntwo\nmuster: .*rotated.*\nnine\n", await read(database, store))


@pytest.mark.parametrize("lines", [[], [(1, b"one\n")]])
def test_a_kubelets_complaint_is_not_taken_for_the_logs_end(lines):
    cursor, complaint = LogCursor(), "unable to retrieve container logs for containerd://1"
    cursor.feed(stamped(lines) + complaint.encode())
    assert (cursor.take_complaint(), cursor.finish()) == (complaint, b"")
    cursor.begin(at_tail=False)
    cursor.feed(stamped([*lines, (2, b"10%\r20%")]))
    assert (cursor.take_complaint(), cursor.finish()) == ("", b"20%")


async def test_pods_are_named_whose_logs_were_never_begun(database, writer):
    await copy(writer, buffer("read"), stamped([(1, b"one\n")]), 100)

    async def lacking(*uses):
        await database.write(charge_pods, [("job", account(), each) for each in uses])
        return {pod.name: ran for pod, ran in await database.read(pods_lacking_logs, "job")}

    ran = replace(use("ran", 0, 1, "Failed"), exit_code=1)
    read, unseen, unstarted = use("read", 0, 1), use("unseen", 0, 1), use("idle", 0, 1, "Stopped")
    assert await lacking(ran, read, unseen, unstarted) == {"ran": True, "unseen": False}
    assert "read" in await lacking(
        replace(read, identity=read.identity._replace(containers="main,b"))
    )


def test_the_fewer_logs_are_polled_the_less_a_forced_deletion_loses():
    assert [poll_seconds(count) for count in (1, 200, 1000, 4000, 10_000)] == [2, 2, 10, 40, 40]
