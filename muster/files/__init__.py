"""Moves folders to and from the archive. Pods run this too, so it uses only Python's library."""
