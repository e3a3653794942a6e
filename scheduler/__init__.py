"""Decides when and where pods run: the pure core, its Kubernetes feed and the simulator."""
