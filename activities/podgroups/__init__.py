"""Writes to a job's record, its PodGroup."""
