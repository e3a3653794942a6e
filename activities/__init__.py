"""Thin, idempotent effects on Kubernetes, called by the workflows."""
