"""Reads a `bsub` command line or script into native jobs. Start at `submission.py`."""
