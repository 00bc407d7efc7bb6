"""A run from start to end: a request becomes a plan, and a trainer carries it out."""
