"""The workflow of a job that Muster runs. Start at `lifecycle.py`."""
