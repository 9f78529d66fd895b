"""Checks against the references, and timings beside the peers."""
