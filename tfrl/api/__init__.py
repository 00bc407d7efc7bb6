"""The public names: `fit`, `load`, `Agent` and what they return."""
