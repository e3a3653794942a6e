"""Dynamic resource allocation: which of a node's published devices a pod's claims can have."""
