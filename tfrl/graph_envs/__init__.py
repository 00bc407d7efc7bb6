"""Runs a `GraphEnv`: inside a larger graph, as a vector, or as one copy."""
