"""Many runs: a grid of agents, environments and seeds, or a search over settings."""
