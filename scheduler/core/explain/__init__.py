"""Says why a job waits, and reports on queues and nodes."""
