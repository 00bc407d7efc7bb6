"""`auto` with a time budget: several agents race, and the winner becomes an ordinary run."""
