"""The stages of a job's life, one to a file."""
