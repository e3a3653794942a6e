"""Deterministic job lifecycles, run by Temporal."""
