"""What the jobs of each namespace may use."""
