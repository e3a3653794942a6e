"""Turns bytes into documents, and collects their errors by field."""
