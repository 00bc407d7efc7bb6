"""The three algorithms, and the losses and return models that they are composed of."""
