"""How a pod's sidecar tells Muster about its last save: by its exit code and its log's end."""

NOT_SAVED = 74
"""EX_IOERR. Programs seldom use it, so policies for their exit codes do not match."""
SAVE_DELAYED = "the last save of the job's files is waiting for the archive"
SAVE_RESUMED = "the archive answers again"
