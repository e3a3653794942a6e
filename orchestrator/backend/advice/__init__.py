"""Dry runs, reasons, start estimates and snapshots. Nothing here writes or needs Temporal."""
