"""Checks that every job must pass, whichever manifest it came from."""
