"""Commands that follow and control submitted jobs."""
