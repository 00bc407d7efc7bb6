"""A finished policy's intervals and monitor: how they are fitted, stored and read."""
