"""Writes to a job's pods and to the objects that they need."""
