"""A run from start to end: check the request, open the run, loop and evaluate."""
