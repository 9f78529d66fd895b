"""Devices: what each one can do, and how the ones on this machine are found."""
