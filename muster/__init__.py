"""What callers import: job models, manifest readers and the client."""
