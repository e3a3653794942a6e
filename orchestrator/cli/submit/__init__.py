"""Commands that turn files and command lines into jobs."""
