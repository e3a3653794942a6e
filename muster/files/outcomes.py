"""What Muster and a pod's sidecar tell each other about the last save."""

SUCCEEDED, FAILED, KILLED = "succeeded", "failed", "killed"
"""How a container ended. The sidecar reads that and the time from an annotation's lines."""
RUNNING = "running"
"""Stands on a first line of its own while other containers of the program run on."""

# The sidecar answers by its exit code and its log's end.
NOT_SAVED = 74
"""EX_IOERR. Programs seldom use it, so policies for their exit codes do not match."""
SAVE_DELAYED = "the last save of the job's files is waiting for the archive"
SAVE_RESUMED = "the archive answers again"
SAVE_IN_DOUBT = "a file was saved as unfinished"
"""The termination message of a sidecar whose last save will not do as a success's result."""
