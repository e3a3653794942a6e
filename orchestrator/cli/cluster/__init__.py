"""Commands that show or simulate the cluster."""
