"""The operator's objects: queues, priority classes, quotas and reservations."""
