"""Readers of Kubeflow's training jobs, one module for each kind."""
