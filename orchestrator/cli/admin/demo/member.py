"""One member of the demo's gang, which counts primes. Run as a script, with only the stdlib.

In each round every member sieves its own slice and sends its count to the leader, which saves the
sum and sends it back. No member can know the total without the others.
"""

import json
import math
import os
import signal
import socket
import sys
import time
from pathlib import Path
from typing import TextIO

LIMIT = 10_000_000
ROUNDS = 4
PAUSED = "pausing"


def count_primes(start: int, stop: int) -> int:
    start = max(start, 2)
    is_prime = bytearray([1]) * (stop - start)
    for factor in range(2, math.isqrt(stop - 1) + 1):
        first = max(factor * factor, -(-start // factor) * factor)
        is_prime[first - start :: factor] = bytes(len(range(first, stop, factor)))
    return is_prime.count(1)


def meet(rank: int, size: int) -> list[TextIO]:
    """The leader gets a line to each of the others, and they get one to the leader."""
    leader = os.environ["MUSTER_LEADER"], int(os.environ["LEADER_PORT"])
    if rank == 0:
        with socket.create_server(leader) as listener:
            return [listener.accept()[0].makefile("rw") for _ in range(size - 1)]
    while True:
        try:
            return [socket.create_connection(leader).makefile("rw")]
        except OSError:
            time.sleep(0.05)


def send(lines: list[TextIO], *numbers: int) -> None:
    for line in lines:
        print(*numbers, file=line, flush=True)


def receive(line: TextIO) -> list[int]:
    if not (text := line.readline()):
        sys.exit("a member has gone")
    return [int(number) for number in text.split()]


def main(checkpoint: Path) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    rank, size = int(os.environ["MUSTER_RANK"]), int(os.environ["MUSTER_WORLD_SIZE"])
    lines = meet(rank, size)
    if rank == 0:
        first, total = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, 0)
        send(lines, first, total)
    else:
        first, total = receive(lines[0])
    for turn in range(first, ROUNDS):
        piece = turn * size + rank
        mine = count_primes(*(LIMIT * edge // (ROUNDS * size) for edge in (piece, piece + 1)))
        if rank == 0:
            total += mine + sum(receive(line)[0] for line in lines)
            checkpoint.write_text(json.dumps([turn + 1, total]))
            send(lines, total)
        else:
            send(lines, mine)
            (total,) = receive(lines[0])
        print(f"round {turn + 1} of {ROUNDS}: I found {mine:,}, we have {total:,}", flush=True)
        if turn + 1 == ROUNDS // 2:
            # Stands for hours of work, so the urgent job finds the gang running on any machine.
            print(PAUSED, flush=True)
            signal.pause()
    result = {"primes": total, "resumedAfter": first}
    Path(os.environ["MUSTER_TERMINATION_LOG"]).write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
