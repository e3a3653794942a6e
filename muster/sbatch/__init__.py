"""Reads an `sbatch` command line and its script into a native job. Start at `submission.py`."""
