"""The effects on pods that other controllers create."""
