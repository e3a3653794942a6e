"""Ways in through Temporal, other than starting a job's workflow."""
