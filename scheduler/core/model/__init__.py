"""Kubernetes objects and jobs, read into plain values."""
