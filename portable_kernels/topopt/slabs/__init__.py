"""A grid that is split among ranks, and what NumPy and SciPy do with a whole one."""
