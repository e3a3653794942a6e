"""Rules out the nodes that a pod cannot use."""
