"""Actions: what can be done for a job when its turn comes. One file for each."""
