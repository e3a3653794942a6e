"""Answers questions by running a copy of the scheduler."""
