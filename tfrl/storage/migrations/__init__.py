"""Brings what an earlier release stored up to the current format, as it is read."""
