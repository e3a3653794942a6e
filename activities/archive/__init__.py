"""What people want after the pods have gone: history and usage in a database, logs in a store."""
