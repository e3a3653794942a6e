"""The job, its status and the other models that callers send and receive."""
