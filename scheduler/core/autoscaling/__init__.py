"""Clusters that grow: which jobs ask an autoscaler for nodes, and who gets those nodes."""
