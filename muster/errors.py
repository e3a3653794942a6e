"""The errors that callers can catch."""


class MusterError(Exception):
    """Base of every error that Muster raises on purpose. Its text is meant for people."""


class InvalidJob(MusterError):
    """The input cannot run as written. The message names the field and the cause."""


class JobConflict(MusterError):
    """The request clashes with the job's state, or with another job of that name."""


class JobNotFound(MusterError):
    """No job has that namespace and name."""


class Unavailable(MusterError):
    """Muster, Temporal or Kubernetes did not answer. Trying again may work."""
