"""Reads native jobs and other systems' manifests into the one native job."""

from muster.manifests.bundle import Bundle, read_job
from muster.manifests.files import read_bytes, read_paths

__all__ = ["Bundle", "read_bytes", "read_job", "read_paths"]
