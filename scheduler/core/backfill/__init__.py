"""Reserves starts for blocked gangs, so that others run only where they delay none."""
