"""The errors that callers can catch."""


class MusterError(Exception):
    """Base of every error that Muster raises on purpose. Its text is meant for people."""


class InvalidJob(MusterError):
    """The input cannot run as written. The message names the field and the cause.

    Where they are known, `field` is the field's path, `detail` is the cause in words, and `code`
    is a CamelCase name for the cause, such as `QueueNotFound`. `source` is the file.
    """

    def __init__(self, detail: str, *, field: str = "", code: str = "", source: str = "") -> None:
        super().__init__(": ".join(part for part in (source, field, detail) if part))
        self.detail, self.field, self.code = detail, field, code


class JobConflict(MusterError):
    """The request clashes with the job's state, or with another job of that name."""


class JobNotFound(MusterError):
    """No job has that namespace and name."""


class Unavailable(MusterError):
    """Muster, Temporal or Kubernetes did not answer. Trying again may work."""
