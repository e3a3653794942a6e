"""Stands in for kubelets: registers Nodes and runs their pods as local processes."""
