"""Chooses victims and orders their eviction."""
