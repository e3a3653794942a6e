"""The Kubernetes adapter: requests, watches and the Lease."""
