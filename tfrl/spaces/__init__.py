"""Observations and actions as named leaves. Nothing here imports TensorFlow."""
