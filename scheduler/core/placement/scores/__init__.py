"""Ranks the nodes that have room for a pod."""
