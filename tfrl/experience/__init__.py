"""The store of steps, and the samplers that read it. Nothing here imports TensorFlow."""
