"""Tells bad nodes from bad jobs, and hung pods from quiet ones. Pure: it is given the time."""
