"""Environments: finding them by name, their spaces, and stepping many at once."""
