"""Wires Muster together: settings, worker, HTTP API, CLI and sandbox."""
