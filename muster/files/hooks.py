"""The small programs around a pod's sidecar, and the files through which they work with it.

Each is given the state folder. They import next to nothing, to be quick.
"""

from muster.files.outcomes import RUNNING

READY, STOPPING = "ready", "stopping"
UNSAVED = "unsaved"
"""The sidecar locks it until its last save. A lock, unlike a mark, ends if the sidecar dies."""

POST_START = f"""\
import os, sys, time
for _ in range(2400):
    if os.path.exists(sys.argv[1] + "/{READY}"): break
    time.sleep(0.05)
"""
"""Holds the job's containers back until a save could begin at once."""

PRE_STOP = f"import sys; open(sys.argv[1] + '/{STOPPING}', 'w')"
"""A sidecar gets SIGTERM last, perhaps with two seconds left. This runs as the stop begins."""

HOLD = f"""\
import fcntl, os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
state, ending = sys.argv[1:]
while not os.path.exists(state + "/{STOPPING}"):
    if os.path.exists(ending) and open(ending).readline().strip() not in ("", "{RUNNING}"):
        fcntl.flock(os.open(state + "/{UNSAVED}", os.O_RDWR | os.O_CREAT), fcntl.LOCK_SH)
        break
    time.sleep(0.25)
"""
"""A container that keeps the pod, and so its files, from its program's end to the last save's."""
