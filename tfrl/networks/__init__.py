"""Keras models. A network that is called without a seed is the mean network."""
