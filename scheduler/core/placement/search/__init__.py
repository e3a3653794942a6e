"""Finds places for a gang's pods."""
