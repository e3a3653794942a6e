"""Creates, binds and releases the volume claims of jobs."""
