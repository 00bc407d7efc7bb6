"""Plays episodes with a frozen policy, and says what the scores mean."""
