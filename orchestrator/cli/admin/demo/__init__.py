"""What `muster demo` runs and shows."""
