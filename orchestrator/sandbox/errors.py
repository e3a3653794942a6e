"""The one error that the sandbox raises."""


class SandboxError(Exception):
    """The sandbox cannot start or go on. The message is written for the user."""
