"""Runs one container as a local process, in place of a container runtime."""
