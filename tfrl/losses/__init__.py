"""Pure, unreduced losses, and the distributions that model a return."""
