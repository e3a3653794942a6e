"""Runs the production core against a simulated clock and cluster."""

from scheduler.simulator.engine import simulate
from scheduler.simulator.result import Result
from scheduler.simulator.swf import read_swf
from scheduler.simulator.workload import Workload, workload_of

__all__ = ["Result", "Workload", "read_swf", "simulate", "workload_of"]
