"""The loops that only the leader runs."""
