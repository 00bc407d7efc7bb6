"""Logged episodes: CSV files and Minari datasets in, and CSV files out."""
