"""Uploads and artifacts: their content in the store, and its index in the database."""
