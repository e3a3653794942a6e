"""The scheduler's state as read at one moment."""
