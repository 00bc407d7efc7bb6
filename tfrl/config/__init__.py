"""Settings: their types, how they are read, and where their defaults come from."""
