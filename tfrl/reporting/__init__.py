"""Curves and statistics over many runs."""
