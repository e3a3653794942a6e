"""The Model Context Protocol server. It is one more client of the HTTP API."""
