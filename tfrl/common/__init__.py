"""What every layer uses: the two errors, random streams, and users' own code by name."""
